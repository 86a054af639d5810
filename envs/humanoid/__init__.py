"""GRAIL's pick-and-place task for the SMPL-X humanoid, as a residual on a frozen controller.

In tensor shapes, B is the number of environments and T is the number of reference frames.
"""
