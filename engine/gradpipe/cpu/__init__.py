"""The CPU target: a scheduled program becomes explicit vector LLVM IR, then object code."""
