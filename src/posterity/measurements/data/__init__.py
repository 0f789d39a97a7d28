"""From the user's columns to a summary that adds: `rows` checks them, and `nodes` condenses many."""
