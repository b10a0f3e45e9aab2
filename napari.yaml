name: napari-biotensor
# napari names a dock after this in its menu, and after `name` in its API. If the two differ, the
# browser opens twice.
display_name: napari-biotensor
visibility: public
categories: ["IO", "Visualization"]
contributions:
  commands:
    - id: napari-biotensor.read
      title: Open a link, a file or a folder
      python_name: napari_biotensor.plugin.reader:get_reader
    - id: napari-biotensor.write_zarr
      title: Save layers as OME-Zarr
      python_name: napari_biotensor.plugin.writer:write_zarr
    - id: napari-biotensor.write_tiff
      title: Save layers as OME-TIFF
      python_name: napari_biotensor.plugin.writer:write_tiff
    - id: napari-biotensor.write_geojson
      title: Save shapes and points as GeoJSON
      python_name: napari_biotensor.plugin.geojson:write_layers
    - id: napari-biotensor.browser
      title: Browse image servers and folders
      python_name: napari_biotensor.gui.widgets.dock:Browser
    - id: napari-biotensor.cells
      title: Open the cells sample
      python_name: napari_biotensor.plugin.samples:open_cells
    - id: napari-biotensor.timelapse
      title: Open the time-lapse sample
      python_name: napari_biotensor.plugin.samples:open_timelapse
    - id: napari-biotensor.slide
      title: Open the slide sample
      python_name: napari_biotensor.plugin.samples:open_slide
    - id: napari-biotensor.extract
      title: Extract...
      python_name: napari_biotensor.plugin.commands:extract_region
    - id: napari-biotensor.upload
      title: Upload layer...
      python_name: napari_biotensor.plugin.commands:upload_layer
    - id: napari-biotensor.save_annotations
      title: Save annotations...
      python_name: napari_biotensor.plugin.commands:save_annotations
    - id: napari-biotensor.edit_labels
      title: Edit labels
      python_name: napari_biotensor.plugin.commands:edit_labels
    - id: napari-biotensor.keep_offline
      title: Keep offline...
      python_name: napari_biotensor.plugin.commands:keep_offline
    - id: napari-biotensor.copy_view
      title: Copy link to this view
      python_name: napari_biotensor.plugin.commands:copy_view_link
  menus:
    napari/layers/data:
      - command: napari-biotensor.extract
      - command: napari-biotensor.upload
      - command: napari-biotensor.keep_offline
    napari/layers/annotate:
      - command: napari-biotensor.edit_labels
      - command: napari-biotensor.save_annotations
    napari/layers/visualize:
      - command: napari-biotensor.copy_view
  configurations:
    memory:
      title: Memory
      properties:
        cache_mib:
          title: Chunk cache (MiB)
          description: Memory for pixels that have been read, shared by all layers.
          type: integer
          default: 1024
          minimum: 64
          maximum: 1048576
        volume_mib:
          title: 3-D view (MiB)
          description: 3-D shows the finest level of which the visible layers fit into this.
          type: integer
          default: 512
          minimum: 1
          maximum: 65536
  readers:
    - command: napari-biotensor.read
      filename_patterns: [
        "grpc://*", "grpc+tcp://*", "grpc+tls://*", "grpcs://*",
        # napari lowercases a pattern but not a link, so `[@-[]` stands for a capital letter.
        # The reader declines another scheme that matches.
        "[@-[]rpc*://*", "[@-[][@-[][@-[][@-[]*://*",
        # Remote stores, whose address has ".zarr" or no suffix.
        "s3://*", "http*://*.zarr*", "http*://*/", "http*://*[!.][!.][!.][!.][!.]",
        "*.zarr.zip", "*.ozx", "*.tif", "*.tiff", "*.btf", "*.tf2", "*.tf8", "*.svs", "*.ndpi",
        "*.lsm", "*.qptiff", "*.qpi", "*.stk", "*.scn", "*.bif", "*.ptif", "*.ptiff", "*.zif",
        "*.pcoraw", "*.eer", "*.flex", "*.companion.ome", "*.oib", "*.oif", "*.dv", "*.r3d",
        "*.nrrd", "*.nhdr", "*.czi", "*.nd2", "*.lif", "*.lof", "*.ims", "*.h5", "*.hdf5",
        "*.hdf", "*.he5", "*.nxs", "*.nii", "*.nii.gz", "*.hdr", "*.hdr.gz", "*.mgh", "*.mgz",
        "*.mrc", "*.mrcs", "*.map", "*.ccp4", "*.rec", "*.st", "*.ali", "*.mrc.gz", "*.map.gz",
        "*.mrcs.gz", "*.ccp4.gz", "*.dcm", "*.dicom", "*.ima", "*.xml",
        "*.geojson", "*.geojson.gz",
      ]
      accepts_directories: true
  writers:
    - command: napari-biotensor.write_zarr
      display_name: OME-Zarr
      layer_types: ["image*", "labels*"]
      filename_extensions: [".ome.zarr", ".zarr"]
    - command: napari-biotensor.write_tiff
      display_name: OME-TIFF
      layer_types: ["image*", "labels*"]
      filename_extensions: [".ome.tif", ".ome.tiff", ".tif", ".tiff"]
    - command: napari-biotensor.write_geojson
      display_name: GeoJSON (QuPath)
      layer_types: ["shapes*", "points*"]
      filename_extensions: [".geojson"]
  widgets:
    - command: napari-biotensor.browser
      display_name: Browser
  sample_data:
    - command: napari-biotensor.cells
      key: cells
      display_name: Cells (3-D, three channels, with labels)
    - command: napari-biotensor.timelapse
      key: timelapse
      display_name: Migrating cells (time-lapse)
    - command: napari-biotensor.slide
      key: slide
      display_name: Tissue slide (RGB pyramid)
