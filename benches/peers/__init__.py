"""Runs heter-ps beside other embedding stores. `cargo xtask peers --help` lists the options."""
