"""A task in which a residual on frozen PHC-X opens and closes an object with any number of joints.

In tensor shapes, B is the number of environments, T of reference frames, K of the object's joints, L of its links
that have a contact region, and P of points in a region. `q` is the object's joint positions, in radians or metres.
"""
