"""The ways of attacking a target. `evalray.redteam` exports them."""
