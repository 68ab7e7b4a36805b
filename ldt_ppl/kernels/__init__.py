"""The mathematics, as pure array functions with the randomness passed in. No PyMC.

Shapes use K layers, N pixels, D channels, M = N·D series, T frames and state dimension n.
Equation numbers are those of Chan and Vasconcelos (2005).
"""
