"""How much can be imported, and how fast it then runs."""
