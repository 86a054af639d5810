<!-- The project's own humanoid: SMPL-X's 52 bodies with an average adult's proportions, in boxes and capsules.
     Body frames are Y-up. It does not collide with itself. skeleton.py adds the joints, the drives and the floor. -->
<mujoco model="humanoid">
  <default>
    <geom type="capsule" contype="1" conaffinity="0" rgba="0.82 0.68 0.52 1"/>
  </default>
  <worldbody>
    <body name="Pelvis" pos="0 0 0.95" quat="0.5 0.5 0.5 0.5">
      <geom type="box" pos="0 -0.022 -0.017" size="0.108 0.085 0.084" mass="18.5"/>
      <body name="L_Hip" pos="0.061 -0.098 -0.024">
        <geom fromto="0.01 -0.074 -0.003 0.04 -0.296 -0.01" size="0.06" mass="7.1"/>
        <body name="L_Knee" pos="0.049 -0.371 -0.013">
          <geom fromto="-0.006 -0.081 -0.005 -0.024 -0.326 -0.021" size="0.054" mass="3.6"/>
          <body name="L_Ankle" pos="-0.029 -0.407 -0.026">
            <geom type="box" pos="0.032 -0.028 0.019" size="0.05 0.046 0.086" mass="0.71"/>
            <body name="L_Toe" pos="0.043 -0.058 0.119">
              <geom type="box" pos="-0.01 0.004 0.021" size="0.048 0.02 0.05" mass="0.16"/>
            </body>
          </body>
        </body>
      </body>
      <body name="R_Hip" pos="-0.061 -0.098 -0.024">
        <geom fromto="-0.01 -0.074 -0.003 -0.04 -0.296 -0.01" size="0.06" mass="7.1"/>
        <body name="R_Knee" pos="-0.049 -0.371 -0.013">
          <geom fromto="0.006 -0.081 -0.005 0.024 -0.326 -0.021" size="0.054" mass="3.6"/>
          <body name="R_Ankle" pos="0.029 -0.407 -0.026">
            <geom type="box" pos="-0.032 -0.028 0.019" size="0.05 0.046 0.086" mass="0.71"/>
            <body name="R_Toe" pos="-0.043 -0.058 0.119">
              <geom type="box" pos="0.01 0.004 0.021" size="0.048 0.02 0.05" mass="0.16"/>
            </body>
          </body>
        </body>
      </body>
      <body name="Torso" pos="0 0.11 -0.028">
        <geom fromto="0 0.059 -0.003 0 0.072 -0.003" size="0.072" mass="3.6"/>
        <body name="Spine" pos="0 0.132 -0.006">
          <geom fromto="0 0.024 0.013 0 0.029 0.016" size="0.076" mass="4.0"/>
          <body name="Chest" pos="0 0.052 0.028">
            <geom fromto="0 0.05 -0.008 0 0.061 -0.01" size="0.103" mass="10.0"/>
            <body name="Neck" pos="0 0.165 -0.032">
              <geom fromto="0 0.032 0.004 0 0.128 0.017" size="0.042" mass="0.85"/>
              <body name="Head" pos="0 0.16 0.021">
                <geom type="box" pos="0 0.041 -0.001" size="0.061 0.11 0.08" mass="4.3"/>
              </body>
            </body>
            <body name="L_Thorax" pos="0.047 0.085 -0.01">
              <geom fromto="0.022 0.011 -0.003 0.089 0.044 -0.011" size="0.051" mass="1.2"/>
              <body name="L_Shoulder" pos="0.111 0.056 -0.014">
                <geom fromto="0.052 -0.011 -0.007 0.21 -0.043 -0.028" size="0.052" mass="2.0"/>
                <body name="L_Elbow" pos="0.263 -0.054 -0.034">
                  <geom fromto="0.05 0.002 -0.002 0.2 0.008 -0.007" size="0.04" mass="1.0"/>
                  <body name="L_Wrist" pos="0.251 0.009 -0.009">
                    <geom type="box" pos="0.053 -0.003 -0.003" size="0.047 0.012 0.046" mass="0.26"/>
                    <body name="L_Index1" pos="0.101 -0.01 0.02">
                      <geom fromto="0.006 0 0.001 0.026 0.002 0.002" size="0.009" mass="0.008"/>
                      <body name="L_Index2" pos="0.032 0.002 0.003">
                        <geom fromto="0.004 0 0 0.018 -0.002 0" size="0.008" mass="0.004"/>
                        <body name="L_Index3" pos="0.022 -0.002 0">
                          <geom fromto="0.005 0 0 0.018 0 0.002" size="0.007" mass="0.003"/>
                        </body>
                      </body>
                    </body>
                    <body name="L_Middle1" pos="0.108 -0.008 -0.004">
                      <geom fromto="0.006 0 -0.001 0.024 0.001 -0.003" size="0.009" mass="0.009"/>
                      <body name="L_Middle2" pos="0.031 0.001 -0.004">
                        <geom fromto="0.005 0 -0.001 0.019 -0.002 -0.003" size="0.007" mass="0.004"/>
                        <body name="L_Middle3" pos="0.024 -0.002 -0.004">
                          <geom fromto="0.005 0 0 0.019 0 -0.002" size="0.006" mass="0.003"/>
                        </body>
                      </body>
                    </body>
                    <body name="L_Pinky1" pos="0.083 -0.016 -0.044">
                      <geom fromto="0.003 0 -0.002 0.012 -0.001 -0.01" size="0.007" mass="0.003"/>
                      <body name="L_Pinky2" pos="0.016 -0.001 -0.012">
                        <geom fromto="0.003 0 -0.002 0.012 -0.001 -0.009" size="0.006" mass="0.003"/>
                        <body name="L_Pinky3" pos="0.016 -0.002 -0.011">
                          <geom fromto="0.003 0 -0.002 0.012 0 -0.007" size="0.005" mass="0.001"/>
                        </body>
                      </body>
                    </body>
                    <body name="L_Ring1" pos="0.096 -0.011 -0.027">
                      <geom fromto="0.006 0 -0.001 0.022 0.001 -0.004" size="0.008" mass="0.006"/>
                      <body name="L_Ring2" pos="0.028 0.002 -0.005">
                        <geom fromto="0.005 0 -0.001 0.018 -0.001 -0.006" size="0.007" mass="0.004"/>
                        <body name="L_Ring3" pos="0.023 -0.002 -0.007">
                          <geom fromto="0.005 0 -0.001 0.018 0 -0.004" size="0.006" mass="0.002"/>
                        </body>
                      </body>
                    </body>
                    <body name="L_Thumb1" pos="0.04 -0.02 0.026">
                      <geom fromto="0.003 0 0.005 0.014 0.001 0.02" size="0.012" mass="0.015"/>
                      <body name="L_Thumb2" pos="0.017 0.001 0.025">
                        <geom fromto="0.004 -0.001 0.003 0.016 -0.004 0.012" size="0.01" mass="0.008"/>
                        <body name="L_Thumb3" pos="0.02 -0.005 0.016">
                          <geom fromto="0.004 -0.001 0.004 0.016 -0.002 0.014" size="0.009" mass="0.007"/>
                        </body>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
            <body name="R_Thorax" pos="-0.047 0.085 -0.01">
              <geom fromto="-0.022 0.011 -0.003 -0.089 0.044 -0.011" size="0.051" mass="1.2"/>
              <body name="R_Shoulder" pos="-0.111 0.056 -0.014">
                <geom fromto="-0.052 -0.011 -0.007 -0.21 -0.043 -0.028" size="0.052" mass="2.0"/>
                <body name="R_Elbow" pos="-0.263 -0.054 -0.034">
                  <geom fromto="-0.05 0.002 -0.002 -0.2 0.008 -0.007" size="0.04" mass="1.0"/>
                  <body name="R_Wrist" pos="-0.251 0.009 -0.009">
                    <geom type="box" pos="-0.053 -0.003 -0.003" size="0.047 0.012 0.046" mass="0.26"/>
                    <body name="R_Index1" pos="-0.101 -0.01 0.02">
                      <geom fromto="-0.006 0 0.001 -0.026 0.002 0.002" size="0.009" mass="0.008"/>
                      <body name="R_Index2" pos="-0.032 0.002 0.003">
                        <geom fromto="-0.004 0 0 -0.018 -0.002 0" size="0.008" mass="0.004"/>
                        <body name="R_Index3" pos="-0.022 -0.002 0">
                          <geom fromto="-0.005 0 0 -0.018 0 0.002" size="0.007" mass="0.003"/>
                        </body>
                      </body>
                    </body>
                    <body name="R_Middle1" pos="-0.108 -0.008 -0.004">
                      <geom fromto="-0.006 0 -0.001 -0.024 0.001 -0.003" size="0.009" mass="0.009"/>
                      <body name="R_Middle2" pos="-0.031 0.001 -0.004">
                        <geom fromto="-0.005 0 -0.001 -0.019 -0.002 -0.003" size="0.007" mass="0.004"/>
                        <body name="R_Middle3" pos="-0.024 -0.002 -0.004">
                          <geom fromto="-0.005 0 0 -0.019 0 -0.002" size="0.006" mass="0.003"/>
                        </body>
                      </body>
                    </body>
                    <body name="R_Pinky1" pos="-0.083 -0.016 -0.044">
                      <geom fromto="-0.003 0 -0.002 -0.012 -0.001 -0.01" size="0.007" mass="0.003"/>
                      <body name="R_Pinky2" pos="-0.016 -0.001 -0.012">
                        <geom fromto="-0.003 0 -0.002 -0.012 -0.001 -0.009" size="0.006" mass="0.003"/>
                        <body name="R_Pinky3" pos="-0.016 -0.002 -0.011">
                          <geom fromto="-0.003 0 -0.002 -0.012 0 -0.007" size="0.005" mass="0.001"/>
                        </body>
                      </body>
                    </body>
                    <body name="R_Ring1" pos="-0.096 -0.011 -0.027">
                      <geom fromto="-0.006 0 -0.001 -0.022 0.001 -0.004" size="0.008" mass="0.006"/>
                      <body name="R_Ring2" pos="-0.028 0.002 -0.005">
                        <geom fromto="-0.005 0 -0.001 -0.018 -0.001 -0.006" size="0.007" mass="0.004"/>
                        <body name="R_Ring3" pos="-0.023 -0.002 -0.007">
                          <geom fromto="-0.005 0 -0.001 -0.018 0 -0.004" size="0.006" mass="0.002"/>
                        </body>
                      </body>
                    </body>
                    <body name="R_Thumb1" pos="-0.04 -0.02 0.026">
                      <geom fromto="-0.003 0 0.005 -0.014 0.001 0.02" size="0.012" mass="0.015"/>
                      <body name="R_Thumb2" pos="-0.017 0.001 0.025">
                        <geom fromto="-0.004 -0.001 0.003 -0.016 -0.004 0.012" size="0.01" mass="0.008"/>
                        <body name="R_Thumb3" pos="-0.02 -0.005 0.016">
                          <geom fromto="-0.004 -0.001 0.004 -0.016 -0.002 0.014" size="0.009" mass="0.007"/>
                        </body>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
