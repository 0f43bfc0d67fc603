-- Creating, configuring, refitting, dropping and listing datasets.

-- Raises the notes as notices, and returns a line that gives the dataset's task and features.
CREATE OR REPLACE FUNCTION knn._report_created(description jsonb) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    note text;
BEGIN
    FOREACH note IN ARRAY array_remove(knn._names(description -> 'notes') || knn._time_note(description), NULL) LOOP
        RAISE NOTICE '%', note;
    END LOOP;
    RETURN format('%s: %s%s by %s%s, fitted on %s rows', description ->> 'name', description ->> 'task',
                  ' of "' || (description ->> 'target') || '"', knn._quoted_list(knn._names(description -> 'features')),
                  ' within each "' || (description ->> 'partition_by') || '"', description #>> '{fit,rows}');
END $$;

-- The query that a source stands for. A table is named in full.
CREATE OR REPLACE FUNCTION knn._source_query(dataset text, source text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    relation regclass;
BEGIN
    IF source ~* E'^\\s*(\\(|--|/\\*|(select|with|values|table)\\M\\s*\\S)' THEN
        RETURN source;
    END IF;
    relation := knn._relation_named(source);
    IF relation IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The source of dataset "%s" is "%s", and there is no such table or view.', dataset, source),
            HINT = 'Name one as you would after FROM, with its schema and any quotes, or give a SELECT.';
    END IF;
    RETURN 'SELECT * FROM ' || knn._qualified_name(relation);
END $$;

CREATE OR REPLACE FUNCTION knn.create(
    dataset text, source text, target text DEFAULT NULL, id text DEFAULT NULL, features text[] DEFAULT NULL,
    exclude text[] DEFAULT NULL, categorical text[] DEFAULT NULL, task text DEFAULT NULL,
    replace boolean DEFAULT false, index boolean DEFAULT true, settings jsonb DEFAULT NULL,
    partition_by text DEFAULT NULL, "time" anycompatible DEFAULT NULL::unknown,
    ordinal jsonb DEFAULT NULL, cyclic jsonb DEFAULT NULL, location text[] DEFAULT NULL, text text[] DEFAULT NULL, text_model text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    description jsonb := knn._create_from_query(dataset, knn._source_query(dataset, source), jsonb_build_object(
        'target', target, 'id', id, 'features', features, 'exclude', exclude, 'categorical', categorical, 'task', task,
        'replace', replace, 'index', index, 'settings', settings, 'partition_by', partition_by, 'time', "time",
        'ordinal', ordinal, 'cyclic', cyclic, 'location', location, 'text', text, 'text_model', text_model));
BEGIN
    PERFORM knn._check_weighted_labels(description, knn._table_of(description)), knn._request_learning(description),
            knn._encode_now(dataset, only_small => false);
    RETURN knn._report_created(description);
END $$;
COMMENT ON FUNCTION knn.create IS
'Copies a table, view or SELECT into the new dataset knn_data.<dataset>, and says what it was taken for. Without a target it is a similarity search. Every other column but the id is a feature unless features or exclude says otherwise. replace keeps grants, policies and views. settings is as in knn.configure. With partition_by, a row''s neighbours come only from rows with the same value in that column. time names the column in whose order rows arrive; by default it is looked for, and false turns it off. ordinal maps columns to their values in order, cyclic maps columns to their periods, and location names a latitude and a longitude. Times of day and locations are also found by themselves, which an empty cyclic or location turns off. text names columns to compare by meaning: a job embeds them with text_model, a sentence model on Hugging Face or a folder.';

CREATE OR REPLACE FUNCTION knn.configure(
    dataset text, changes jsonb DEFAULT '{}', k int DEFAULT NULL, metric text DEFAULT NULL, p float8 DEFAULT NULL,
    weights text DEFAULT NULL, scaling text DEFAULT NULL, ties text DEFAULT NULL,
    class_weight anycompatible DEFAULT NULL::unknown, feature_weights jsonb DEFAULT NULL, algorithm text DEFAULT NULL,
    memory_limit text DEFAULT NULL, features text[] DEFAULT NULL, exclude text[] DEFAULT NULL,
    "time" anycompatible DEFAULT NULL::unknown
) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    named jsonb := knn._without_nulls(jsonb_build_object(
        'k', k, 'metric', metric, 'p', p, 'weights', weights, 'scaling', scaling, 'ties', ties,
        'class_weight', CASE WHEN class_weight::text ~ E'^\\s*[{"]' THEN class_weight::text::jsonb ELSE to_jsonb(class_weight::text) END,
        'feature_weights', feature_weights, 'algorithm', algorithm, 'memory_limit', memory_limit,
        'features', features, 'exclude', exclude, 'time', "time"));
    description jsonb;
BEGIN
    changes := CASE jsonb_typeof(changes) WHEN 'object' THEN changes || named ELSE coalesce(changes, named) END;
    description := (knn._configure(dataset, changes)).description;
    PERFORM knn._request_learning(description) WHERE changes ?| '{metric,features,exclude,feature_weights}';
    RETURN description -> 'settings';
END $$;
COMMENT ON FUNCTION knn.configure IS
'Changes settings, features, exclude or time, all at once, and returns the settings. Give them as named arguments or as a JSON object, in which null brings back a default.';

CREATE OR REPLACE FUNCTION knn.refit(dataset text) RETURNS void LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    ds knn._datasets := knn._lock_dataset(dataset);
    is_intact boolean := knn._has_intact_triggers(ds)
        AND (NOT ds.owns_table OR (SELECT protected FROM knn._table_structure(ds.relation)) IS NOT DISTINCT FROM ds.stored_columns);
    unforced regclass;
BEGIN
    PERFORM knn._check_table(dataset, ds.relation, '{}');
    IF NOT is_intact AND has_schema_privilege('knn_data', 'CREATE') THEN
        ds := knn._restore_triggers(ds);
    END IF;
    PERFORM knn._check_table(dataset, ds.relation, ds.stored_columns);
    unforced := knn._unforce_row_security(ds.relation);
    IF NOT is_intact THEN  -- writes may have gone unchecked and unlogged
        PERFORM knn._check_values(ds.description, ds.relation::text), knn._generate_ids(ds) WHERE ds.owns_table;
        PERFORM knn._log_write(ds.uuid, 'TRUNCATE', NULL);
    END IF;
    IF ds.description ? 'problems' THEN  -- an attached table has other columns now, which this stores
        PERFORM knn._update_catalog(ds, ds, stale => knn._names(ds.description -> 'features'));
    ELSE
        PERFORM knn._refit(ds), knn._renew_write_function(ds);
    END IF;
    PERFORM knn._force_row_security(unforced), knn._encode_now(dataset, only_small => false),
            knn._queue_index_if_needed(dataset), knn._queue_upkeep_if_needed(dataset);
END $$;
COMMENT ON FUNCTION knn.refit IS
'Takes the scaling statistics and fill values from the rows as they are now. It also mends a table whose triggers were disabled, whose owner changed, or whose columns were swapped or replaced.';

CREATE OR REPLACE FUNCTION knn.drop(dataset text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ds knn._datasets;
BEGIN
    IF knn._delete_orphan(dataset) THEN  -- its table was dropped by hand
        RETURN;
    END IF;
    ds := knn._lock_dataset(dataset);
    PERFORM knn._unregister(ds);
    PERFORM knn._drop_own_table(ds) WHERE ds.owns_table;
END $$;
COMMENT ON FUNCTION knn.drop IS
'Deletes a dataset with its rows, index and jobs. It refuses, and names them, while views or other objects depend on it. An attached table stays, as it was before.';

CREATE OR REPLACE FUNCTION knn._row_count(relation regclass) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    rows bigint;
BEGIN
    EXECUTE format('SELECT count(*) FROM %s', relation) INTO rows;
    RETURN rows;
END $$;

CREATE OR REPLACE VIEW knn.datasets WITH (security_invoker) AS
SELECT name, description ->> 'task' AS task, description ->> 'target' AS target, knn._row_count(relation) AS rows,
    knn._names(description -> 'features') AS features, description ->> 'id' AS id,
    description -> 'settings' AS settings,
    pg_get_userbyid(knn._owner_of(relation))::text AS owner, provenance ->> 'source' AS source,
    array_remove(knn._names((provenance -> 'notes') || (provenance -> 'feature_notes')) || knn._time_note(description)
                 || knn._learning_note(description), NULL) AS notes
FROM (SELECT name, relation, provenance, knn._current_description(description, relation) AS description FROM knn._readable OFFSET 0) d;
COMMENT ON VIEW knn.datasets IS 'The datasets that you may read. The rows of each are a table, which unless it was attached begins as knn_data.<name>.';
GRANT SELECT ON knn.datasets TO PUBLIC;
