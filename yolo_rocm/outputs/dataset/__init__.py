"""`detect --dataset`: a model-labelled data set that trains as it is."""
