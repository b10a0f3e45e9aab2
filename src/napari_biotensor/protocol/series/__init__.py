"""File series: a path such as `img_t{t}_c{c}.tif`, which names the files of one tensor."""
