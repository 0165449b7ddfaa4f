"""The CUDA target: `mapping` puts a program on threads, `plan` prints it, and `run` carries it out on a `Device`.

Only `intrinsics`, `assembler`, `driver` and `simulator` import NVIDIA's packages.
"""
