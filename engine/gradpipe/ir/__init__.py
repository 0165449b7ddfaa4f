"""The intermediate representation: pure expressions (`expr`) inside loop statements (`statements`)."""

from gradpipe.ir import build  # noqa: F401 (it gives expressions their operators)
