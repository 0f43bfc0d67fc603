-- The rows that can be measured. The others stay in the table, and take part in nothing.
--
-- Any dataset may have rows with a null vector, or a text that is not embedded yet. In an attached table nothing checks what is written, so the columns that
-- could hold infinity, NaN, too large a value or one that breaks their kind's rule are marked `unchecked`.

-- SQL for whether a value in the features or the target can be measured, or null if any can.
CREATE OR REPLACE FUNCTION knn._measurable_test(col jsonb, prefix text) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN nullif(concat_ws(' AND ', format(
              CASE WHEN col ->> 'type' = 'vector' THEN knn._vector_test(col)
                   WHEN col ->> 'base_type' = 'numeric' THEN 'knn._is_unusable(%s) IS NOT TRUE'
                   WHEN col ->> 'type' = 'float' THEN '(abs(%s) > float8 ''@max_magnitude@'') IS NOT TRUE'
                   WHEN col ->> 'type' IN ('date', 'timestamp', 'timestamptz') THEN 'isfinite(%s) IS NOT FALSE' END,
              prefix || quote_ident(col ->> 'stored')),
    CASE WHEN col ? 'embedding' THEN knn._embedding_sql(col, prefix) || ' IS NOT NULL'
         WHEN col ? 'parameters' THEN '(' || knn._broken_rule_test(col, prefix || quote_ident(col ->> 'stored')) || ') IS NOT TRUE' END), '');

-- SQL for whether a row can be measured: just `true` if all can. `prefix` is an alias with its dot.
CREATE OR REPLACE FUNCTION knn._measurable(description jsonb, prefix text DEFAULT '') RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    columns jsonb := jsonb_path_query_array(description, '$.columns[*] ? (@.type == "vector" || @.kind == "text" || @.unchecked == true)');
    tests text := CASE WHEN description -> 'options' ? 'text' THEN knn._has_text_test(description, prefix) END;
    key jsonb;
BEGIN
    FOR i IN 0 .. jsonb_array_length(columns) - 1 LOOP
        IF description -> 'features' ? (columns -> i ->> 'name') OR description -> 'target' = columns -> i -> 'name' THEN
            tests := concat_ws(' AND ', tests, knn._measurable_test(columns -> i, prefix));
        END IF;
    END LOOP;
    IF description ? 'attached' AND description ? 'partition_by' THEN  -- no index could hold a longer key
        key := knn._column_in_role(description, 'partition_by');
        IF key ->> 'base_type' IN ('text', 'varchar', 'bpchar', 'citext') THEN
            tests := concat_ws(' AND ', tests, format('(octet_length(%s%I) > @max_id_bytes@) IS NOT TRUE', prefix, key ->> 'stored'));
        END IF;
    END IF;
    RETURN coalesce(tests, 'true');
END $$;

-- SQL for those rows of `source`, to follow FROM and be given an alias.
CREATE OR REPLACE FUNCTION knn._measurable_rows(description jsonb, source text) RETURNS text LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    test text := knn._measurable(description);
BEGIN
    RETURN CASE test WHEN 'true' THEN source ELSE format('(SELECT * FROM %s r WHERE %s)', source, test) END;
END $$;

-- What a client reads the table by: that predicate, SQL for the columns that are not read as they are stored, and for
-- an id with parts, the SQL of knn._id_test before and after its array.
CREATE OR REPLACE FUNCTION knn._reading(description jsonb, relation regclass) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    id jsonb := knn._column_in_role(description, 'id');
BEGIN
    RETURN jsonb_build_object(
        'measurable', knn._measurable(description),
        'id_test', CASE WHEN id ? 'parts' THEN string_to_array(knn._id_test(relation, id, '_knn_ids'), '_knn_ids') END,
        'expressions', (
            SELECT coalesce(jsonb_object_agg(coalesce(col #>> '{embedding,stored}', col ->> 'stored'),
                                             CASE WHEN col ? 'parts' THEN knn._id_sql(col) ELSE knn._vector_sql(col) END), '{}')
            FROM jsonb_path_query(description, '$.columns[*] ? (exists(@.parts) || exists(@.cast) || exists(@.embedding))') col));
END $$;
