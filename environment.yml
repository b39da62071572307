# conda env create -f environment.yml && conda activate vast
name: vast
channels: [conda-forge]
dependencies:
  - python=3.11
  - pytorch-cpu=2.13
  - numpy
  - numba
  - scipy
  - pandas
  - scikit-learn
  - plotly
  - make
  - pip
  - pip:
      - --editable .[book,test]
      - --editable ./book
