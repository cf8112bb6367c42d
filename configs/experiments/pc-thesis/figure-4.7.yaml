description: Interference and target alignment in the runs of Figure 4.8
extends: pc-thesis/figure-4.8
measures: [mean_interference, mean_target_alignment]
curves: [interference, target_alignment]
