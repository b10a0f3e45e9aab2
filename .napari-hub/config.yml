summary: Open huge microscopy images at once, from a tensor server or your own folders
labels:
  ontology: EDAM-BIOIMAGING:alpha06
  terms:
    - Image visualisation
    - Image annotation
    - 2D image
    - 3D image
    - Time series
    - Multi-channel
