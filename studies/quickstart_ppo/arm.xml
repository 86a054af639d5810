<mujoco model="arm">
  <!-- A two-link arm in a level plane. It touches nothing, so the constraint solver is off. -->
  <option timestep="0.02">
    <flag constraint="disable"/>
  </option>

  <default>
    <joint axis="0 0 1" damping="0.25" armature="0.005"/>
    <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.015" mass="0.15"/>
    <motor ctrlrange="-1 1"/>
  </default>

  <worldbody>
    <body name="upper_arm">
      <joint name="shoulder"/>
      <geom/>
      <body name="forearm" pos="0.2 0 0" euler="0 0 90">
        <joint name="elbow"/>
        <geom/>
        <site name="fingertip" pos="0.2 0 0"/>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor joint="shoulder"/>
    <motor joint="elbow"/>
  </actuator>

  <sensor>
    <jointpos joint="shoulder"/>
    <jointpos joint="elbow"/>
    <jointvel joint="shoulder"/>
    <jointvel joint="elbow"/>
    <framepos objtype="site" objname="fingertip"/>
  </sensor>
</mujoco>
