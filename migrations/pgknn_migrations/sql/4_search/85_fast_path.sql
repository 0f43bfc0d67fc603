-- A fast path for the commonest search: a vector, on the index of a lone wide column that needs no scaling.
--
-- Postgres prepares every PL/pgSQL expression anew in each transaction, and the general path has so many that they
-- cost as much as the search. This one gives the same rows or null, and leaves every error to the general path.

-- Like knn._signature, for a lone feature that is neither scaled nor weighted, and with no space to build. Otherwise null.
CREATE OR REPLACE FUNCTION knn._raw_signature(description jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN description @@ '$.features.size() == 1 && $.settings.feature_weights == null && !exists($.partition_by)
                                 && ($.settings.scaling == "auto" || $.settings.scaling == "none")'
            THEN (description -> 'features') || (description #> '{settings,metric}') || (description #> '{settings,p}') END;

CREATE OR REPLACE VIEW knn._fast_path_indexes WITH (security_barrier) AS
SELECT d.name, d.relation, d.description, i.id, i.operator, i.k, i.ef_search, i.reason
FROM knn._datasets d JOIN knn._indexes i ON i.dataset = d.uuid
WHERE i.accurate AND i.key_source = 'column' AND NOT i.lossy AND i.width > 64
  AND i.raw_signature = knn._raw_signature(d.description)
  AND NOT EXISTS (SELECT FROM knn._drift WHERE index = i.id AND state = 'stale')
  AND has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation);
GRANT SELECT ON knn._fast_path_indexes TO PUBLIC;

CREATE OR REPLACE FUNCTION knn._fast_neighbors(dataset text, query anyelement, k int) RETURNS knn._candidate_row[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    index knn._fast_path_indexes;
    description jsonb;
    relation text;
    stored text;
    candidates knn._candidate_row[];
    depth bigint;
BEGIN
    SELECT * INTO index FROM knn._fast_path_indexes WHERE name = dataset;
    description := index.description;
    k := coalesce(k, (description #>> '{settings,k}')::int, @default_k@);
    IF (k BETWEEN 1 AND index.k AND knn._index_relation(index.relation, index.id) IS NOT NULL
        AND CASE description #>> '{settings,algorithm}' WHEN 'auto' THEN index.reason IS NULL WHEN 'hnsw' THEN true END)
       IS NOT TRUE THEN
        RETURN NULL;
    END IF;
    relation := knn._qualified_name(index.relation);
    stored := knn._vector_sql(knn._named_column(description, description #>> '{features,0}'));
    SELECT * INTO candidates, depth FROM knn._index_scan(
        knn._index_relation(index.relation, index.id), index.ef_search, NULL, ROW(NULL, ARRAY[query::@vector@.vector], NULL, NULL), NULL,
        knn._index_scan_sql(relation, knn._column_in_role(description, 'id'),
                            knn._label_sql(knn._column_in_role(description, 'target')),
                            format($f$%s OPERATOR(@vector@.%s) $2[1]$f$, stored, index.operator),
                            knn._data_sql(description -> 'columns'), 'true', stored, index.operator, '$2[1]', k),
        k, k, k);
    -- The name may have passed to another table while the search waited for its lock.
    RETURN CASE WHEN to_regclass(relation) = index.relation
                     AND knn._ef_search_for(depth, k, index.k, index.ef_search) <= index.ef_search
                     AND knn._is_in_index_range(candidates[k].distance, index.operator) THEN knn._first_k(candidates, k) END;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR syntax_error_or_access_rule_violation THEN
    RETURN NULL;
END $$;
