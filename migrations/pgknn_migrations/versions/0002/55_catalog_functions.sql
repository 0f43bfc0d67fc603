-- Functions of the catalog that are gone or changed, and those that Postgres records as depending on them.
DROP FUNCTION IF EXISTS
    knn._adopt(text, jsonb, jsonb), knn._check_k_fits(jsonb), knn._check_weighted_labels(jsonb),
    knn._choose_features(jsonb, text, bigint), knn._choose_id(jsonb, regclass, text, jsonb),
    knn._comparison(text, jsonb, text, jsonb), knn._configure(text, jsonb, boolean), knn._conversion(text, jsonb, regclass, jsonb),
    knn._draft(text, jsonb, jsonb), knn._drop_index_objects(bigint), knn._generate_ids(jsonb),
    knn._generate_ids_after(jsonb, bigint), knn._id_sequence(jsonb), knn._index_relation(bigint),
    knn._prepare(text, jsonb, jsonb), knn._stage(jsonb, text), knn._stage_query(text, jsonb), knn._summarise(jsonb, text),
    knn._table_name(text);
