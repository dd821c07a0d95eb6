site_name: jaxplug
site_dir: build/site
strict: true
theme: readthedocs
hooks: [docs/scripts/mkdocs_hooks.py]
exclude_docs: /scripts/
use_directory_urls: false
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - bring-your-code.md
  - machines.md
  - Your code:
      - kernels.md
      - triton.md
      - functions.md
      - torch.md
      - compiling.md
      - tma.md
      - device-headers.md
      - transformations.md
  - Operations:
      - fft.md
      - fft-gpu.md
      - fft-parallel.md
      - dct.md
      - stft.md
      - convolution.md
      - recurrence.md
      - matmul.md
      - fp8.md
      - moe.md
  - Checking and shipping:
      - tools.md
      - simulator.md
      - export.md
  - reference.md
  - benchmarks.md
  - Contributing:
      - CONTRIBUTING.md
      - architecture.md
