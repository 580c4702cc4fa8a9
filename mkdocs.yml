site_name: lqspherical
use_directory_urls: false
theme:
  name: material
  font: false # the site fetches nothing from another host
  palette: { primary: white, accent: blue }
  features: [content.code.copy, navigation.footer, navigation.indexes]
extra_css: [theme/style.css]
hooks: [docs/theme/api.py, docs/theme/mathematics.py, docs/theme/notebooks.py]
exclude_docs: |
  *.py
  __pycache__/
watch: [examples]
plugins: [search, autorefs]
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - attr_list
  - def_list
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - The manual:
      - Data and formulas: data.md
      - The closed form: marginal.md
      - Which q?: choosing-q.md
      - Rounded and censored responses: rounding.md
      - After the fit: after-the-fit.md
      - Effects: effects.md
      - Prediction: prediction.md
      - Outliers and leverage: outliers.md
      - Sensitivity: sensitivity.md
      - Quantile regression: quantile-regression.md
      - The spatial median: median.md
      - Several responses: multivariate-regression.md
      - The mixture: mixture.md
      - The models: models.md
      - Other norms: other-norms.md
      - With Bambi: bambi.md
      - Your own model: own-models.md
      - The check: check.md
  - The course: [course/README.md] # docs/theme/notebooks.py adds the notebooks
  - Reference:
      - API: api.md
      - Mathematics: mathematics.md
      - Bibliography: bibliography.md
      - Limits: limits.md
      - Calibration: calibration.md
      - Speed: speed.md
      - Extending: extending.md
