<!-- A drawer that sticks. Its joint counts inwards, so it opens towards negative values. -->
<mujoco model="drawer">
  <default>
    <geom type="box" rgba="0.45 0.5 0.58 1"/>
  </default>
  <worldbody>
    <body name="chest" pos="0.63 -0.17 1.1">
      <geom pos="0.18 0 -0.62" size="0.18 0.22 0.48"/>
      <body name="drawer">
        <joint name="slide" type="slide" axis="1 0 0" range="-0.24 0" frictionloss="45" damping="20"/>
        <geom pos="0.17 0 0" size="0.17 0.2 0.13" mass="4" rgba="0.85 0.25 0.2 1"/>
        <geom type="capsule" fromto="-0.095 0 -0.11 -0.095 0 0.11" size="0.013" mass="0.1" rgba="0.2 0.2 0.22 1"/>
        <geom type="capsule" fromto="-0.095 0 -0.11 0 0 -0.11" size="0.008" mass="0.02" rgba="0.2 0.2 0.22 1"/>
        <geom type="capsule" fromto="-0.095 0 0.11 0 0 0.11" size="0.008" mass="0.02" rgba="0.2 0.2 0.22 1"/>
        <site type="capsule" fromto="-0.095 0 -0.07 -0.095 0 0.07" size="0.013" group="4"/>
      </body>
    </body>
  </worldbody>
  <keyframe>
    <key name="drawer" qpos="-0.168"/>
  </keyframe>
</mujoco>
