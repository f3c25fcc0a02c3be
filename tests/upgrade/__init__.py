"""What the released version stored is finished by today's code."""
