"""Terms: how a parameter of the family gets its value for each row. `base` defines the interface."""
