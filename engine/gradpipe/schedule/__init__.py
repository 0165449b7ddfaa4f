"""The scheduler: passes from IR to IR that keep a program's meaning and make it fast. `passes` lists them."""
