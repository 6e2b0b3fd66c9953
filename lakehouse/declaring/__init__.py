"""What the kinds of table share: their base classes, options, users' code and the screening of rows."""
