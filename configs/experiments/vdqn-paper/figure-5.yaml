description: The VI loss and Bellman error of VDQN and DVDQN
seeds: 3
measures: [vi_unsteadiness, mean_return]
curves: [vi_loss, bellman_error]
notes:
  - The paper gives curves and no figures. Each preset holds the best of its four settings, chosen on another seed.
arms:
  - name: VDQN
    task: Acrobot-v1
    run: vdqn-paper/acrobot-vdqn
    seconds: 26
    steps: 51000
  - name: DVDQN
    task: Acrobot-v1
    run: vdqn-paper/acrobot-dvdqn
    seconds: 29
    steps: 50000
  - name: VDQN
    task: MountainCar-v0
    run: vdqn-paper/mountaincar-vdqn
    seconds: 220
    steps: 430000
  - name: DVDQN
    task: MountainCar-v0
    run: vdqn-paper/mountaincar-dvdqn
    seconds: 212
    steps: 410000
