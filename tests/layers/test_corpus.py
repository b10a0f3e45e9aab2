"""Public files of every format, opened as layers."""

import napari_biotensor as bt
from tests.formats.test_corpus import DATASETS, find_dataset_source
from tests.support import servers


def get_layer_properties(layers):
    return [(layer.level_shapes.tolist(), layer.visible) for layer in layers]


def test_corpus_files_open_as_layers_and_are_restored_after_3d(viewer, corpus, tmp_path):
    with servers.run_server(corpus, state_directory=tmp_path) as server:
        for dataset in DATASETS:
            array_id = find_dataset_source(server, dataset).tensors[0].array_id
            layers = bt.add_layers(viewer, server.client, array_id, labels=True)
            assert any(layer.visible and layer._data_view.size for layer in layers), dataset["path"]
            expected = get_layer_properties(layers)
            viewer.dims.ndisplay = 3
            viewer.dims.ndisplay = 2
            assert get_layer_properties(layers) == expected
            viewer.layers.clear()
