"""Input and output: reading and validating data, formulas and seeds, and labelling draws."""
