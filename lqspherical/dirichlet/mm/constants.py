"""The tuning constants of the bisquare loss, in units of the scale."""

#: E ρ(Z / c) = 1/2 for a standard normal Z, so the S-scale estimates the sd of normal errors and
#: has a breakdown point of one half (Rousseeuw and Yohai, 1984).
S_TUNING_CONSTANT = 1.54764
#: The MM-estimate has 95% of the efficiency of least squares under normal errors (Yohai, 1987).
MM_TUNING_CONSTANT = 4.685061
