"""The intermediate representation: pure expressions (`expr`) inside loop statements (`statements`)."""

# Expressions, their constructors and the operator table refer to each other, and must load in this order.
from gradpipe.ir import expr  # noqa: F401
