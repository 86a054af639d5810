<!-- A door, hinged on the left, beside a drawer. The hand works the door and then the drawer. -->
<mujoco model="cabinet">
  <compiler angle="radian"/>
  <default>
    <geom type="box" rgba="0.45 0.5 0.58 1"/>
  </default>
  <worldbody>
    <body name="carcass" pos="0.63 -0.12 1.1">
      <geom pos="0.18 0.12 -0.62" size="0.18 0.42 0.48"/>
      <body name="door" pos="0 0.53 0">
        <joint name="hinge" type="hinge" axis="0 0 1" range="-0.5 0" stiffness="30" springref="0.25" damping="3" armature="0.05"/>
        <geom pos="0.01 -0.26 0" size="0.01 0.26 0.13" mass="3" rgba="0.85 0.25 0.2 1"/>
        <geom type="capsule" fromto="-0.095 -0.48 -0.11 -0.095 -0.48 0.11" size="0.013" mass="0.1" rgba="0.2 0.2 0.22 1"/>
        <geom type="capsule" fromto="-0.095 -0.48 -0.11 0 -0.48 -0.11" size="0.008" mass="0.02" rgba="0.2 0.2 0.22 1"/>
        <geom type="capsule" fromto="-0.095 -0.48 0.11 0 -0.48 0.11" size="0.008" mass="0.02" rgba="0.2 0.2 0.22 1"/>
        <site type="capsule" fromto="-0.095 -0.48 -0.07 -0.095 -0.48 0.07" size="0.013" group="4"/>
      </body>
      <body name="drawer" pos="0 -0.15 0">
        <joint name="slide" type="slide" axis="-1 0 0" range="0 0.24" frictionloss="30" damping="20"/>
        <geom pos="0.17 0 0" size="0.17 0.14 0.13" mass="3" rgba="0.9 0.6 0.2 1"/>
        <geom type="capsule" fromto="-0.095 0 -0.11 -0.095 0 0.11" size="0.013" mass="0.1" rgba="0.2 0.2 0.22 1"/>
        <geom type="capsule" fromto="-0.095 0 -0.11 0 0 -0.11" size="0.008" mass="0.02" rgba="0.2 0.2 0.22 1"/>
        <geom type="capsule" fromto="-0.095 0 0.11 0 0 0.11" size="0.008" mass="0.02" rgba="0.2 0.2 0.22 1"/>
        <site type="capsule" fromto="-0.095 0 -0.07 -0.095 0 0.07" size="0.013" group="4"/>
      </body>
    </body>
  </worldbody>
  <keyframe>
    <key name="door" qpos="-0.35 0"/>
    <key name="drawer" qpos="0 0.17"/>
  </keyframe>
</mujoco>
