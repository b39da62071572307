title: VAST, reproduced
author: the vastlib authors
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [".*", "**/.*", _build, build, runs, tests, "**/out*.ipynb"]

execute:
  execute_notebooks: force  # a cache would not notice new runs
  timeout: 300
  stderr_output: remove

html:
  home_page_in_navbar: true

sphinx:
  extra_extensions: [sphinx.ext.autodoc, vastbook.pages.sphinx]
  config:
    mathjax_path: tex-svg-full.js
    default_role: code
    autodoc_member_order: bysource
    autodoc_typehints: none
    myst_heading_anchors: 2
    nb_execution_show_tb: true
    nb_merge_streams: true
    html_show_sourcelink: false
    html_context: {default_mode: auto}
    suppress_warnings: [mystnb.unknown_mime_type]  # figures carry plotly's type too, for JupyterLab
