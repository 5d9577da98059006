"""Sessions: how an attack talks to its target, and takes turns back."""
