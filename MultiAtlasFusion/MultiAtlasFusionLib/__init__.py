"""Everything in the module that touches Qt or the scene."""
