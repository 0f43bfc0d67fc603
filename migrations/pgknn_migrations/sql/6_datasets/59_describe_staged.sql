-- Checking staged rows and the options given for them, and describing the dataset that they would be.

-- The description of staged rows, as far as the options alone decide it.
CREATE OR REPLACE FUNCTION knn._initial_description(dataset text, staged knn._staged, options jsonb, inferred jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    columns jsonb := staged.columns;
    names text[] := knn._column_names(columns);
    categorical text[] := knn._names(options -> 'categorical');
    invalid jsonb;
    description jsonb;
BEGIN
    PERFORM knn._require_known(dataset, 'id column', ARRAY[staged.id], names),
            knn._require_known(dataset, 'target column', knn._names(options -> 'target'), names),
            knn._require_known(dataset, 'categorical column', categorical, names),
            knn._check_disjoint(dataset, knn._names(options -> 'features'), knn._names(options -> 'exclude'));
    SELECT col INTO invalid FROM jsonb_array_elements(columns) col
    WHERE col ->> 'name' = ANY (categorical) AND col ->> 'kind' = 'vector';
    IF FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Column "%s" of dataset "%s" holds vectors, which cannot be categorical.', invalid ->> 'name', dataset),
            HINT = 'Take it out of categorical.';
    ELSIF staged.id = options ->> 'target' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Column "%s" cannot be both the id and the target of dataset "%s".', staged.id, dataset),
            HINT = 'Choose another column for one.';
    END IF;
    description := knn._without_nulls(jsonb_build_object('partition_by', options -> 'partition_by', 'attached', staged.attached)) || jsonb_build_object(
        'name', dataset, 'id', staged.id, 'generated_id', staged.generated_id,
        'target', options -> 'target', 'features', '[]'::jsonb, 'settings', knn._default_settings(),
        'options', options - '{id,replace}'::text[], 'inferred', inferred,
        'columns', (SELECT jsonb_agg(col || coalesce(
                        knn._declared_kind(col, options),
                        CASE WHEN inferred -> 'codes' ? (col ->> 'name') AND col ->> 'kind' = 'number' THEN jsonb '{"kind": "category"}' END, '{}'))
                    FROM jsonb_array_elements(columns) col));
    PERFORM knn._check_partition_column(description);
    RETURN knn._with_checked_kinds(description);
END $$;

-- Makes the id the primary key, and returns the constraint's name.
CREATE OR REPLACE FUNCTION knn._add_key(description jsonb, relation regclass) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    id jsonb := knn._column_in_role(description, 'id');
    key text := knn._internal_name('key', gen_random_uuid());
    bad_value text;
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
                   knn._field(id), relation) INTO bad_value;
    RAISE invalid_parameter_value USING
        MESSAGE = format('The id "%s" of dataset "%s" %s.', id ->> 'name', description ->> 'name',
                         coalesce('has the value ' || left(bad_value, 80) || ' more than once', 'is null in some rows')),
        HINT = 'Give each row an id of its own, or leave id out to have them generated.';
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
CREATE OR REPLACE FUNCTION knn._describe_staged(dataset text, staged knn._staged, options jsonb, inferred jsonb,
                                                summary knn._row_summary, previous jsonb, OUT new knn._datasets, OUT fit knn._fits)
LANGUAGE plpgsql AS $$
DECLARE
    source text := staged.table_name;
    description jsonb := knn._initial_description(dataset, staged, options, inferred);
    held_back text[] := knn._names(to_jsonb(knn._column_names(staged.columns)) - knn._names(previous -> 'features')
                                   - coalesce(knn._names(previous #> '{options,exclude}'), '{}'));
    chosen record := knn._choose_features(description, source, summary.rows, held_back, staged.notes);
    targets text;
    notes text[];
    with_traits record;
BEGIN
    description := knn._with_whole_features(description || jsonb_build_object('features', chosen.features));
    new.owns_table := staged.attached IS NULL;
    notes := coalesce(staged.notes, '{}');
    IF new.owns_table THEN
        notes := notes || knn._names(knn._unify_spellings(description, source));
        PERFORM knn._check_values(description, source) WHERE summary.is_checked IS NOT TRUE;
        -- A client knows nothing of the rules of a declared kind, or of a partition key.
        PERFORM knn._check_values(description || jsonb_build_object('columns', jsonb_path_query_array(
            description, '$.columns[*] ? (exists(@.parameters) || @.name == $id || @.name == $.partition_by)',
            jsonb_build_object('id', staged.id))), source)
        WHERE summary.is_checked AND (EXISTS (SELECT FROM knn._named_kinds(options))
                                      OR knn._column_in_role(description, 'partition_by') ->> 'type' = 'text');
    END IF;
    targets := knn._measurable_rows(knn._without_texts(description), source);
    IF summary.targets IS NOT NULL THEN
        targets := format('(SELECT unnest(%L::float8[]) AS %I)', summary.targets, knn._column_in_role(description, 'target') ->> 'stored');
    END IF;
    description := description || jsonb_build_object('task', knn._choose_task(description, targets, summary.labeled));
    IF summary.rows IS NULL THEN  -- a client does both as it reads the rows
        PERFORM knn._check_numeric_codes(description, knn._measurable_rows(knn._without_texts(description), source));
        with_traits := knn._add_text_traits(description, source,
            knn._names(jsonb_path_query_array(previous, '$.columns[*] ? (@.na_is_missing == true).name')));
        description := with_traits.description;
        notes := notes || with_traits.notes;
    END IF;
    description := knn._change_settings(description, coalesce(options -> 'settings', '{}'));
    description := knn._with_time_order(description || jsonb_strip_nulls(jsonb_build_object('time', previous -> 'time')), source);
    new.description := knn._with_current_labels(description, source::regclass);
    new.uuid := coalesce((inferred ->> 'embeddings')::uuid, gen_random_uuid());
    new.name := dataset;
    new.relation := source;
    -- Of an attached table, no column is protected and the key's name tells nothing.
    new.stored_columns := CASE WHEN new.owns_table THEN knn._attribute_names(new.relation) ELSE '{}' END;
    new.key_name := CASE WHEN new.owns_table THEN knn._add_key(description, new.relation) ELSE '' END;
    new.revision := 0;
    new.fit_epoch := 0;
    new.provenance := jsonb_build_object('source', (staged.source).query, 'search_path', (staged.source).search_path,
                                          'session', (staged.source).session_settings, 'notes', notes, 'feature_notes', chosen.notes);
    -- A client's statistics are for knn._columns_with_kinds, and choosing the features may have parted a location since.
    summary.statistics := summary.statistics - ARRAY(SELECT col ->> 'name' FROM jsonb_array_elements(description -> 'columns') col
                                                     WHERE knn._declared_kind(col, options) IS NOT NULL
                                                         OR jsonb_array_length('[]' || (summary.statistics -> (col ->> 'name') -> 'min')) <> knn._feature_width(col));
    IF summary.is_checked IS NOT TRUE OR options ? 'text' THEN  -- the client may have counted rows that cannot be measured
        summary := NULL;
    END IF;
    fit := knn._compute_fit(new.description, source, coalesce(summary.statistics, '{}'),
                            jsonb_build_object('rows', summary.rows, 'labelled', summary.labeled));
END $$;

-- The options without their nulls, once they and the name are known to be usable.
CREATE OR REPLACE FUNCTION knn._checked_options(dataset text, options jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM knn._check_dataset_name(dataset), knn._require_keys(dataset, 'option', options,
        '{target,id,task,features,exclude,categorical,ordinal,cyclic,location,text,text_model,settings,replace,index,pending,partition_by,time}');
    IF options -> 'replace' IS DISTINCT FROM 'true' AND EXISTS (SELECT FROM knn._job_datasets WHERE name = dataset) THEN
        RAISE duplicate_object USING
            MESSAGE = format('Dataset "%s" already exists.', dataset),
            HINT = 'Choose another name, or set replace to true.';
    END IF;
    RETURN '{"time": "auto"}' || knn._checked_kind_options(dataset, knn._checked_text_options(dataset, knn._without_nulls(options)));
END $$;

-- The staged columns that will be ordinal, cyclic or a location, so that a client can take their statistics too.
CREATE OR REPLACE FUNCTION knn._columns_with_kinds(dataset text, staged knn._staged, options jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET jit = off AS $$
BEGIN
    options := knn._checked_options(dataset, options);
    RETURN jsonb_path_query_array(knn._initial_description(dataset, staged, options, (knn._infer_kinds(staged, options)).kinds),
                                  '$.columns[*] ? (exists(@.parameters) && !exists(@.embedding))');
END $$;
