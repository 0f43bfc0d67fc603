-- The search functions and types that are gone or changed, and the records of indexes.

DROP VIEW IF EXISTS knn._plain_indexes;
DROP FUNCTION IF EXISTS
    knn._answer, knn._as_stored, knn._ballots, knn._call_for, knn._careful_distance, knn._center, knn._class_name,
    knn._class_weights, knn._cosine_bound, knn._count_rows, knn._described, knn._differs, knn._draw, knn._exact_formula,
    knn._exact_search, knn._factor, knn._float32_formula, knn._float_list, knn._formulas, knn._hits, knn._index_keys,
    knn._index_query, knn._index_search, knn._inline_formula, knn._is_due, knn._kept, knn._label, knn._listed,
    knn._loosely_named, knn._measured, knn._meets, knn._nearest, knn._needs, knn._neighbor_rows, knn._number_name,
    knn._number_summary, knn._over, knn._plain, knn._point_from, knn._point_of, knn._predicted, knn._query_axes,
    knn._query_number, knn._reach, knn._row_axes, knn._row_data, knn._row_point, knn._scan, knn._screened, knn._search,
    knn._search_type, knn._shortcut, knn._shrunk, knn._slack, knn._statistics_of, knn._stored_number, knn._stored_value,
    knn._tally, knn._terms, knn._times, knn._trusted, knn._typed, knn._unit, knn._variation_test, knn._vector_axes,
    knn._vector_bound, knn._voters, knn._wear_by_merge, knn._wear_indexes, knn._weighted, knn._within, knn._without,
    knn._walk, knn._with_all_ties;
DROP TYPE knn._call, knn._ask, knn._hit;

ALTER TABLE knn._indexes RENAME target TO target_recall;
ALTER TABLE knn._indexes ALTER held_out TYPE bigint;  -- now a knn._sample_hash
