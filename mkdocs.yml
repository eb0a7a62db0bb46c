site_name: terafit
site_dir: build/site
use_directory_urls: false  # The site then also opens from a file, without a server.

theme:
  name: readthedocs
  highlightjs: false  # It would load from a CDN. Pygments highlights the code at build time instead.
extra_css: [site.css]
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

markdown_extensions:
  - codehilite: {guess_lang: false, noclasses: true}
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - tutorial.md
  - Fit a model:
      - guides/linear.md
      - guides/trees.md
      - guides/kernel-svm.md
      - guides/clustering.md
      - guides/topics.md
  - Use your data:
      - guides/tables.md
      - guides/lakes.md
      - guides/selecting-rows.md
      - guides/python.md
      - guides/scikit-learn.md
  - Check and improve a model:
      - guides/validation.md
      - guides/tuning.md
      - guides/inspecting.md
      - guides/intervals.md
  - Run on a cluster:
      - guides/hadoop.md
      - guides/s3.md
      - guides/clouds.md
      - guides/emr.md
      - guides/recovery.md
  - Run in production:
      - guides/gates.md
      - guides/configuration.md
      - guides/production.md
      - guides/serving.md
  - Go further:
      - guides/vw.md
      - guides/allreduce.md
  - Reference:
      - Command line: reference/cli.md
      - Python API: reference/python.md
      - reference/metrics.md
      - reference/reliability.md
      - reference/security.md
      - reference/vw-differences.md
  - File formats:
      - formats/inputs.md
      - formats/tables.md
      - formats/model-file.md
      - formats/model-arrays.md
  - Algorithms and defaults:
      - Linear models: algorithms/linear.md
      - Trees: algorithms/trees.md
      - Kernel SVM: algorithms/kernel-svm.md
      - Clustering: algorithms/clustering.md
      - Topic models: algorithms/topics.md
      - Tuning: algorithms/tuning.md
  - Benchmarks:
      - Overview: benchmarks/index.md
      - Linear models: benchmarks/linear.md
      - Linear solvers: benchmarks/solvers.md
      - Trees: benchmarks/trees.md
      - Kernel SVM: benchmarks/kernel-svm.md
      - Clustering: benchmarks/clustering.md
      - Topic models: benchmarks/topics.md
      - Tuning: benchmarks/tuning.md
      - Accuracy: benchmarks/accuracy.md
      - Scale: benchmarks/scale.md
      - Recovery: benchmarks/recovery.md
  - Development:
      - contributing.md
