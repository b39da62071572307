format: jb-book
root: book/index
parts:
  - caption: Learn
    chapters:
      - file: book/method
      - file: book/domains
      - file: book/variants
      - file: book/quickstart
  - caption: What holds
    chapters:
      - file: book/claims
      - file: book/differences
      - file: book/control
  - caption: The paper, rerun
    chapters:
      - file: book/fig1
      - file: book/fig2
      - file: book/fig3
      - file: book/fig4
      - file: book/fig5
      - file: book/fig6
      - file: book/fig7
      - file: book/fig8
      - file: book/fig9
      - file: book/fig10
      - file: book/table1
      - file: book/table2
      - file: book/table3
      - file: book/explorer
  - caption: Beyond the paper
    chapters:
      - file: book/ppo
      - file: book/ratio
      - file: book/scale
      - file: book/assignment
      - file: book/advice
  - caption: Custom problems
    chapters:
      - file: book/environments
      - file: book/pettingzoo
      - file: book/factorization
      - file: book/extending
  - caption: Manual
    chapters:
      - file: book/installing
      - file: book/notebooks
      - file: book/settings
      - file: book/store
      - file: book/sweeps
      - file: book/speed
      - file: book/api
      - file: book/organisation
