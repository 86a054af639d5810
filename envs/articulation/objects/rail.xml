<!-- A rigid object: a grab rail on a post. It has no joint, so the hand only holds it. -->
<mujoco model="rail">
  <worldbody>
    <body name="rail" pos="0.63 -0.17 1.1">
      <geom type="box" pos="0.04 0 -0.45" size="0.04 0.04 0.65" rgba="0.45 0.5 0.58 1"/>
      <geom type="capsule" fromto="-0.095 0 -0.11 -0.095 0 0.11" size="0.013" rgba="0.2 0.2 0.22 1"/>
      <geom type="capsule" fromto="-0.095 0 -0.11 0 0 -0.11" size="0.008" rgba="0.2 0.2 0.22 1"/>
      <geom type="capsule" fromto="-0.095 0 0.11 0 0 0.11" size="0.008" rgba="0.2 0.2 0.22 1"/>
      <site type="capsule" fromto="-0.095 0 -0.07 -0.095 0 0.07" size="0.013" group="4"/>
    </body>
  </worldbody>
  <keyframe>
    <key name="rail"/>
  </keyframe>
</mujoco>
