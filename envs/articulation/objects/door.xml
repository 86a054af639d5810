<!-- A cupboard door, hinged on the right, with a closer that is too strong for the stand-in controller alone. -->
<mujoco model="door">
  <compiler angle="radian"/>
  <default>
    <geom type="box" rgba="0.45 0.5 0.58 1"/>
  </default>
  <worldbody>
    <body name="frame" pos="0.63 -0.62 1.1">
      <geom pos="0.01 0.53 -0.38" size="0.025 0.025 0.72"/>
      <geom pos="0.01 -0.03 -0.38" size="0.025 0.025 0.72"/>
      <body name="door">
        <joint name="hinge" type="hinge" axis="0 0 1" range="0 0.6" stiffness="40" springref="-0.25" damping="3" armature="0.05"/>
        <geom pos="0.01 0.25 0" size="0.01 0.25 0.3" mass="4" rgba="0.85 0.25 0.2 1"/>
        <geom type="capsule" fromto="-0.095 0.45 -0.11 -0.095 0.45 0.11" size="0.013" mass="0.1" rgba="0.2 0.2 0.22 1"/>
        <geom type="capsule" fromto="-0.095 0.45 -0.11 0 0.45 -0.11" size="0.008" mass="0.02" rgba="0.2 0.2 0.22 1"/>
        <geom type="capsule" fromto="-0.095 0.45 0.11 0 0.45 0.11" size="0.008" mass="0.02" rgba="0.2 0.2 0.22 1"/>
        <site type="capsule" fromto="-0.095 0.45 -0.07 -0.095 0.45 0.07" size="0.013" group="4"/>
      </body>
    </body>
  </worldbody>
  <keyframe>
    <key name="door" qpos="0.42"/>
  </keyframe>
</mujoco>
