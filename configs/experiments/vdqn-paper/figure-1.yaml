description: VDQN's VI loss on MountainCar
seeds: 3
measures: [vi_unsteadiness, mean_return]
curves: [vi_loss]
notes:
  - The paper gives curves and no figures. Each preset holds the best of its four settings, chosen on another seed.
arms:
  - name: VDQN
    task: MountainCar-v0
    run: vdqn-paper/mountaincar-vdqn
    seconds: 220
    steps: 430000
