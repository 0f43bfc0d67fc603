-- Functions of the catalog that are gone or changed, and those that Postgres records as depending on them.
DROP FUNCTION IF EXISTS
    knn._check_k_fits(jsonb), knn._check_weighted_labels(jsonb), knn._comparison(text, jsonb, text, jsonb),
    knn._drop_index_objects(bigint), knn._generate_ids(jsonb), knn._generate_ids_after(jsonb, bigint),
    knn._id_sequence(jsonb), knn._index_relation(bigint), knn._summarise(jsonb, text), knn._table_name(text);
