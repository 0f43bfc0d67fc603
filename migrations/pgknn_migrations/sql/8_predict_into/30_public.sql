-- knn.predict_into. The caller's session copies the source, and leaves the job a function of its own that writes the table.
-- Workers act for the dataset's owner. They may read the queries but not their ids, add answers, and call that function.

-- Refuses at once what would fail in every part.
CREATE OR REPLACE FUNCTION knn._check_prediction_request(description jsonb, confidence float8, proba boolean, filter jsonb, settings jsonb)
RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    dataset text := description ->> 'name';
    classes bigint;
BEGIN
    IF description ->> 'target' IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" has no target, so there is nothing to predict.', dataset), HINT = 'Create it with a target.';
    ELSIF proba AND description ->> 'task' = 'regression' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" is a regression, which has no classes.', dataset), HINT = 'Leave proba out.';
    ELSIF proba THEN
        EXECUTE format('SELECT count(label) FROM (SELECT DISTINCT %s FROM %s r) labels (label)',
                       knn._label_sql(knn._column_in_role(description, 'target')), knn._table_of(description)) INTO classes;
        IF classes > @max_proba_columns@ THEN
            RAISE program_limit_exceeded USING
                MESSAGE = format('Dataset "%s" has over @max_proba_columns@ classes, and a table cannot hold a column for each.', dataset),
                HINT = 'Leave proba out: the column "set" has the likely classes.';
        END IF;
    END IF;
    PERFORM knn._confidence_level(confidence);
    -- A worker can learn feature weights, though SQL cannot.
    description := knn._change_settings(description, CASE settings -> 'feature_weights' WHEN '"learned"' THEN settings - 'feature_weights' ELSE settings END);
    PERFORM knn._where(description, filter);
    PERFORM knn._check_weighted_labels(description, knn._table_of(description)) WHERE settings ? 'class_weight';
    PERFORM knn._check_k_fits(description, knn._table_of(description)) WHERE filter IS NULL AND settings ? 'k';
END $$;

-- The target's own type, without any domain, which might refuse a null. A mean need not fit that type.
CREATE OR REPLACE FUNCTION knn._prediction_type(description jsonb) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE description ->> 'task' WHEN 'regression' THEN 'double precision' ELSE format_type(base, base_modifier) END
    FROM pg_attribute, knn._base_type(atttypid, atttypmod)
    WHERE attrelid = (description ->> 'relation')::oid AND attname = knn._column_in_role(description, 'target') ->> 'stored'
$$;

-- Makes the job's table of answers and its function, and gives the dataset's owner what its workers need.
-- A row of answers is a part's, as JSON. Only those of the attempt that finished the part are used.
CREATE OR REPLACE FUNCTION knn._share_with_workers(job bigint, request jsonb, owner regrole) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    queries text := knn._job_object(job, 'queries');
    answers text := knn._job_object(job, 'answers');
    writer text := knn._job_object(job, 'write(int, uuid, uuid[])');
BEGIN
    EXECUTE format('CREATE TABLE %1$s (attempt uuid, columns text[], rows json); ALTER TABLE %1$s ALTER rows SET STORAGE EXTERNAL, REPLICA IDENTITY FULL',
                   answers);
    EXECUTE format('CREATE FUNCTION %s RETURNS json LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L',
                   writer, format('SELECT knn._write_predictions(%s, %L, $1, $2, $3)', job, request - '{filter,settings,features}'::text[]));
    PERFORM knn._revoke_defaults('TABLE', queries || ', ' || answers), knn._revoke_defaults('FUNCTION', writer);
    EXECUTE format('GRANT SELECT (%2$s) ON %3$s TO %1$s; GRANT INSERT ON %4$s TO %1$s; GRANT EXECUTE ON FUNCTION %5$s TO %1$s', owner,
                   (SELECT string_agg(name, ', ') FROM unnest(knn._attribute_names(queries::regclass)) name WHERE NOT starts_with(name, 'id_')),
                   queries, answers, writer);
END $$;

-- Whether one of these relations has row-level security, or is a view of one that has.
CREATE OR REPLACE FUNCTION knn._reads_secured_table(relations oid[]) RETURNS boolean LANGUAGE sql STABLE AS $$
    WITH RECURSIVE read (relation) AS (
        SELECT unnest(relations)
        UNION SELECT refobjid FROM read JOIN pg_catalog.pg_rewrite rule ON ev_class = relation JOIN pg_catalog.pg_depend ON objid = rule.oid
        WHERE classid = 'pg_catalog.pg_rewrite'::regclass AND refclassid = 'pg_catalog.pg_class'::regclass
    )
    SELECT bool_or(relrowsecurity) FROM read JOIN pg_catalog.pg_class ON oid = relation
$$;

CREATE OR REPLACE FUNCTION knn.predict_into(
    dataset text, "table" text, source text, confidence float8 DEFAULT 0.9, proba boolean DEFAULT false, replace boolean DEFAULT false,
    id text[] DEFAULT NULL, k int DEFAULT NULL, filter jsonb DEFAULT NULL, settings jsonb DEFAULT NULL, features text[] DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    owner regrole := knn._owner_of((knn._require_owner(dataset)).relation);
    description jsonb := knn._describe(dataset, hold => true);
    table_name text := knn._predictions_name("table");
    names text[];
    view text;
    columns jsonb;
    query text;
    request jsonb;
    job bigint;
BEGIN
    settings := coalesce(settings, '{}');
    IF k IS NOT NULL THEN
        settings := settings || jsonb_build_object('k', k);
    END IF;
    PERFORM knn._check_prediction_request(description, confidence, proba, filter, settings), knn._replaced_predictions(table_name, replace);
    IF features IS NOT NULL THEN
        description := knn._with_compared(description, to_jsonb(features));
    END IF;
    names := array_remove(knn._names(coalesce(description -> 'compared', description -> 'features')) || (description ->> 'partition_by'), NULL);
    view := knn._source_view(dataset, knn._source_query(dataset, source));
    columns := knn._columns_of(view::regclass, knn._attribute_names(view::regclass));
    id := knn._source_ids(description, view::regclass, columns, id);
    query := knn._queries_select(description, view, columns, id, names);
    -- The source's text stays out of the request, which every reader of the dataset sees.
    request := jsonb_build_object(
        'table', table_name, 'replace', replace, 'id', id, 'columns', names, 'prediction_type', knn._prediction_type(description),
        'confidence', confidence, 'proba', proba IS TRUE, 'filter', filter, 'settings', settings, 'features', features,
        'secured', knn._reads_secured_table(ARRAY[view::regclass, (description ->> 'relation')::oid]));
    job := knn._queue(dataset, 'predict_into', request);
    PERFORM knn._copy_queries(job, query);
    PERFORM knn._share_with_workers(job, request, owner);
    EXECUTE 'DROP VIEW ' || view;
    RETURN job;
END $$;
COMMENT ON FUNCTION knn.predict_into IS
'Queues a job that writes a new table with the id of each row of a source (a table, view or SELECT) and the columns of knn.predict_details, and returns the job''s id. The source is read now, with your rights, and the table appears whole or not at all. replace takes only a table that predict_into made.';
