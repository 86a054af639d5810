"""The simulators, task base class and training loop that the SMPL-X humanoid's tasks share.

In tensor shapes, B is the number of environments and T is the number of reference frames.
"""
