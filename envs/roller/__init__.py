"""The Microduck robot on roller skates.

`task/` requires mjlab. The modules that describe, export and replay the robot do not.

In tensor shapes, B is the number of environments. Units are SI, angles are in radians unless a name says otherwise,
and quaternions are wxyz. The trunk frame has x forward, y left and z up.
"""
