float:
  any:
  - name: annserve
    module: ann_benchmarks.algorithms.annserve
    constructor: Annserve
    docker_tag: ann-benchmarks-annserve
    singularity_image: annserve
    base_args: ['@metric']
    disabled: false
    run_groups:
      clique:
        args: [[clique]]
        query_args: [[0.07, 0.12, 0.2, 0.3, 0.45, 0.67, 1, 1.4, 2, 2.8, 4, 6, 9, 14, 20, 30]]
