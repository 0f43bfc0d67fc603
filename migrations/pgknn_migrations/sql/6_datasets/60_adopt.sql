-- Making a dataset: rows go into a bare staging table, which is then checked, described and adopted.

CREATE OR REPLACE FUNCTION knn._sql_type(type text, dims int) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF type = 'vector' AND dims > @max_dims@ THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('A vector has %s dimensions, and the limit is @max_dims:,@.', dims), HINT = 'Reduce them first.';
    ELSIF type = 'vector' AND dims > 0 THEN
        RETURN $type$@vector@.vector($type$ || dims || ')';
    ELSIF type IN ('integer', 'float', 'boolean', 'text', 'date', 'timestamp', 'timestamptz', 'jsonb') THEN
        RETURN CASE type WHEN 'integer' THEN 'bigint' WHEN 'float' THEN 'float8' ELSE type END;
    END IF;
    RAISE invalid_parameter_value USING
        MESSAGE = format('A column cannot have the type "%s" with %s dimensions.', type, coalesce(dims, 0)),
        HINT = 'Choose from: integer, float, boolean, text, date, timestamp, timestamptz, or vector with dims.';
END $$;

-- An unused name in knn_data, for a table of rows on their way in.
CREATE OR REPLACE FUNCTION knn._staging_name() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF NOT has_schema_privilege('knn_data', 'CREATE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role "%s" may not create, replace or refresh datasets.', current_user),
            HINT = format('An administrator can allow it: GRANT CREATE ON SCHEMA knn_data TO %I.', current_user);
    END IF;
    RETURN 'knn_data.' || knn._internal_name('stage', gen_random_uuid());
END $$;

-- Keeps vectors in their rows for as long as a row fits a page: out of line they load and scan slower.
CREATE OR REPLACE FUNCTION knn._storage(has_vectors boolean) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN has_vectors THEN 'WITH (toast_tuple_target = 8160)' ELSE '' END;

-- An empty staging table for [{name, type, dims}].
CREATE OR REPLACE FUNCTION knn._stage(columns jsonb, id text, OUT table_name text, OUT described jsonb)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    names text[] := knn._column_names(columns);
BEGIN
    table_name := knn._staging_name();
    PERFORM knn._check_column_names(names);
    EXECUTE format('CREATE TABLE %s (%s) %s', table_name, (
        SELECT string_agg(concat_ws(' ', quote_ident(knn._stored_name(col ->> 'name', names)),
                                    knn._sql_type(col ->> 'type', (col ->> 'dims')::int),
                                    CASE col ->> 'name' WHEN id THEN 'NOT NULL' END), ', ')  -- spares the key a scan
        FROM jsonb_array_elements(columns) col
    ), knn._storage(columns @> '[{"type": "vector"}]'));
    described := knn._columns_of(table_name::regclass, names);
END $$;

-- The description of staged rows, as far as the options alone decide it.
CREATE OR REPLACE FUNCTION knn._draft(dataset text, staged knn._staged, options jsonb, inferred jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    columns jsonb := staged.columns;
    names text[] := knn._column_names(columns);
    categorical text[] := knn._names(options -> 'categorical');
    unfit jsonb;
BEGIN
    PERFORM knn._require_known(dataset, 'id column', ARRAY[staged.id], names),
            knn._require_known(dataset, 'target column', knn._names(options -> 'target'), names),
            knn._require_known(dataset, 'categorical column', categorical, names),
            knn._check_apart(dataset, knn._names(options -> 'features'), knn._names(options -> 'exclude'));
    SELECT col INTO unfit FROM jsonb_array_elements(columns) col
    WHERE col ->> 'name' = ANY (categorical) AND col ->> 'kind' = 'vector';
    IF FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Column "%s" of dataset "%s" holds vectors, which cannot be categorical.', unfit ->> 'name', dataset),
            HINT = 'Take it out of categorical.';
    ELSIF staged.id = options ->> 'target' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Column "%s" cannot be both the id and the target of dataset "%s".', staged.id, dataset),
            HINT = 'Choose another column for one.';
    END IF;
    RETURN jsonb_build_object(
        'name', dataset, 'id', staged.id, 'generated_id', staged.generated_id,
        'target', options -> 'target', 'features', '[]'::jsonb, 'settings', knn._default_settings(),
        'options', options - '{id,replace}'::text[], 'inferred', inferred,
        'columns', (SELECT jsonb_agg(CASE WHEN col ->> 'name' = ANY (categorical) OR (inferred -> 'codes' ? (col ->> 'name') AND col ->> 'kind' = 'number')
                                          THEN col || '{"kind": "category"}' ELSE col END)
                    FROM jsonb_array_elements(columns) col));
END $$;

-- Returns the key's name.
CREATE OR REPLACE FUNCTION knn._add_key(description jsonb, relation regclass) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    id jsonb := knn._column_in_role(description, 'id');
    key text := knn._internal_name('key', gen_random_uuid());
    culprit text;
BEGIN
    IF id ->> 'type' NOT IN ('integer', 'text') OR id ->> 'kind' = 'other' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The id "%s" of dataset "%s" holds %s values.', id ->> 'name', description ->> 'name', id ->> 'sql_type'),
            HINT = 'Ids are integers or text: cast the column, or leave id out to have them generated.';
    END IF;
    EXECUTE format('ALTER TABLE %s ADD CONSTRAINT %I PRIMARY KEY (%I)', relation, key, id ->> 'stored');
    RETURN key;
EXCEPTION WHEN unique_violation OR not_null_violation THEN
    EXECUTE format('SELECT %1$s::text FROM %2$s r GROUP BY %1$s HAVING count(*) > 1 OR %1$s IS NULL ORDER BY %1$s LIMIT 1',
                   knn._field(id), relation) INTO culprit;
    RAISE invalid_parameter_value USING
        MESSAGE = format('The id "%s" of dataset "%s" %s.', id ->> 'name', description ->> 'name',
                         coalesce('has the value ' || left(culprit, 80) || ' more than once', 'is null in some rows')),
        HINT = 'Give each row an id of its own, or leave id out to have them generated.';
END $$;

CREATE OR REPLACE FUNCTION knn._generate_ids(owned knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    id text := knn._column_in_role(owned.description, 'id') ->> 'stored';
    last_id bigint;
BEGIN
    IF owned.description -> 'generated_id' = 'true' THEN
        IF knn._id_sequence(owned) IS NULL THEN
            EXECUTE format('ALTER TABLE %s ALTER %I ADD GENERATED BY DEFAULT AS IDENTITY (SEQUENCE NAME %I.%I MINVALUE 0 START 0)',
                           owned.relation, id, (knn._name_parts(owned.relation))[1], knn._internal_name('ids', gen_random_uuid()));
        END IF;
        EXECUTE format('SELECT max(%I) FROM %s', id, owned.relation) INTO last_id;
        PERFORM knn._generate_ids_after(owned, last_id);
    END IF;
END $$;

-- Labels and categories that are numbers are compared as floats, so two whole ones must differ as floats too.
CREATE OR REPLACE FUNCTION knn._check_numeric_codes(description jsonb, source text) RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    col jsonb;
    pair text;
BEGIN
    FOR col IN
        SELECT each FROM jsonb_array_elements(description -> 'columns') each
        WHERE each ->> 'base_type' = 'numeric' AND (each -> 'name' = description -> 'target' AND description ->> 'task' = 'classification'
                                                    OR description -> 'features' ? (each ->> 'name') AND each ->> 'kind' = 'category')
    LOOP
        EXECUTE format('SELECT min(%1$s) || '' and '' || max(%1$s) FROM %2$s r WHERE abs(%1$s) > 9e15
                        GROUP BY %1$s::float8 HAVING min(%1$s) < max(%1$s) LIMIT 1',
                       knn._field(col), source) INTO pair;
        IF pair IS NOT NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('Column "%s" of dataset "%s" has the values %s, which a float cannot tell apart.',
                                 col ->> 'name', description ->> 'name', left(pair, 200)),
                HINT = 'Cast it to text or bigint in the source.';
        END IF;
    END LOOP;
END $$;

-- Checks and describes staged rows. Returns the catalog row that they would have, and their fit. `summary` may be null.
-- In a refresh, `previous` is the description so far, whose features and missing-value rules stay.
CREATE OR REPLACE FUNCTION knn._prepare(dataset text, staged knn._staged, options jsonb, inferred jsonb,
                                                summary knn._row_summary, previous jsonb, OUT made knn._datasets, OUT fit knn._fits)
LANGUAGE plpgsql AS $$
DECLARE
    source text := staged.table_name;
    description jsonb := knn._draft(dataset, staged, options, inferred);
    held_back text[] := knn._names(to_jsonb(knn._column_names(staged.columns)) - knn._names(previous -> 'features')
                                   - coalesce(knn._names(previous #> '{options,exclude}'), '{}'));
    chosen record := knn._choose_features(description, source, summary.rows, held_back, staged.notes);
    targets text := source;
    notes text[];
    with_traits record;
BEGIN
    description := description || jsonb_build_object('features', chosen.features);
    notes := staged.notes || knn._names(knn._unify_spellings(description, source));
    IF summary.is_checked IS NOT TRUE THEN
        PERFORM knn._check_values(description, source);
    END IF;
    IF summary.targets IS NOT NULL THEN
        targets := format('(SELECT unnest(%L::float8[]) AS %I)', summary.targets, knn._column_in_role(description, 'target') ->> 'stored');
    END IF;
    description := description || jsonb_build_object('task', knn._choose_task(description, targets, summary.labeled));
    IF summary.rows IS NULL THEN  -- a client does both as it reads the rows
        PERFORM knn._check_numeric_codes(description, source);
        with_traits := knn._survey_text(description, source,
            knn._names(jsonb_path_query_array(previous, '$.columns[*] ? (@.na_is_missing == true).name')));
        description := with_traits.description;
        notes := notes || with_traits.notes;
    END IF;
    description := knn._change_settings(description, coalesce(options -> 'settings', '{}'));
    made.description := knn._with_present_labels(description, source::regclass);
    made.uuid := gen_random_uuid();
    made.name := dataset;
    made.relation := source;
    made.owns_table := true;
    made.layout := knn._layout_of(made.relation);
    made.key := knn._add_key(description, made.relation);
    made.revision := 0;
    made.basis := 0;
    made.origin := jsonb_build_object('source', (staged.source).query, 'search_path', (staged.source).search_path,
                                          'session', (staged.source).session_settings, 'notes', notes, 'feature_notes', chosen.notes);
    fit := knn._fit_of(made.description, source, coalesce(summary.statistics, '{}'),
                            jsonb_build_object('rows', summary.rows, 'labelled', summary.labeled));
    fit.snapshot := NULL;  -- nobody else can write to these rows yet
END $$;

-- The options without their nulls, once they and the name are known to be usable.
CREATE OR REPLACE FUNCTION knn._checked_options(dataset text, options jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM knn._check_dataset_name(dataset), knn._require_keys(dataset, 'option', options,
        '{target,id,task,features,exclude,categorical,settings,replace,index,pending}');
    IF options -> 'replace' IS DISTINCT FROM 'true' AND EXISTS (SELECT FROM knn._job_datasets WHERE name = dataset) THEN
        RAISE duplicate_object USING
            MESSAGE = format('Dataset "%s" already exists.', dataset),
            HINT = 'Choose another name, or set replace to true.';
    END IF;
    RETURN knn._without_nulls(options);
END $$;

-- Gives a staging table its name, knn_data.<dataset>. Nothing else relies on that name.
CREATE OR REPLACE FUNCTION knn._name_table(staging regclass, dataset text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('ALTER TABLE %s RENAME TO %I', staging, dataset);
EXCEPTION WHEN duplicate_table THEN
    RAISE duplicate_object USING
        MESSAGE = format('Dataset "%s" cannot be made, since knn_data.%1$I already exists.', dataset),
        HINT = 'Choose another name, or rename that table.';
END $$;

-- Takes a dataset out of the catalog, with its index and triggers. The table stays, and is locked.
CREATE OR REPLACE FUNCTION knn._unregister(owned knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM knn._stop_index_build(owned.relation), knn._lock_table(owned.relation), knn._drop_indexes(owned.name);
    DELETE FROM knn._datasets WHERE uuid = owned.uuid;
    PERFORM knn._detach(owned);
END $$;

-- Makes staged rows a dataset, in place of any that has the name if options.replace allows. Returns its description.
CREATE OR REPLACE FUNCTION knn._adopt(name text, staged knn._staged, options jsonb, summary knn._row_summary DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    inferred record;
    prepared record;
    made knn._datasets;
    old knn._datasets;
    lifted regclass;
BEGIN
    options := knn._checked_options(name, options);
    inferred := knn._with_keys(staged, options);
    staged.notes := staged.notes || inferred.notes;
    prepared := knn._prepare(
        name, staged, options || knn._without_nulls(jsonb_build_object('task', inferred.task)),
        jsonb_build_object('keys', inferred.keys, 'codes', inferred.codes, 'vectors', staged.integer_vectors), summary, previous => NULL);
    made := prepared.made;

    PERFORM knn._lock_name(name);
    PERFORM knn._forget(name);
    IF EXISTS (SELECT FROM knn._job_datasets d WHERE d.name = made.name) THEN
        old := knn._require_owner(name);
        PERFORM knn._checked_options(name, options), knn._check_table(name, old.relation, '{}'), knn._unregister(old);
    END IF;
    IF old.owns_table THEN
        lifted := knn._lift_policies(old.relation);
        made := knn._take_place(old, made, keep_table => false);
    ELSE
        PERFORM knn._name_table(made.relation, name);
    END IF;
    INSERT INTO knn._datasets SELECT made.*;
    PERFORM knn._generate_ids(made), knn._attach(made), knn._record_fit(made, prepared.fit);
    PERFORM knn._force_policies(lifted), knn._queue_index_if_needed(name);
    RETURN knn._describe(name);
END $$;
