"""EAGLE-3: a head that is trained apart from its target, and reads three of its layers."""
