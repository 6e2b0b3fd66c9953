"""Where SQL allows a query several answers, leaves it one: ties are broken by the rows' other values. Pure."""
