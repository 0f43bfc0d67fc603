-- What follows each statement that writes a dataset's rows. It runs as the dataset's owner, through a function that each
-- dataset has. So a writer needs no rights but those on the table, and code attached to the table gains none.
--
-- That function has static SQL, and so cached plans, for one state of the catalog. Whenever that does not fit, it builds the
-- same SQL from the catalog. If that fails too on an attached table, it logs that clients must reload.

-- After its first COPY, a subscription writes row by row and fires no statement trigger. It is the only writer that runs no
-- statement. This runs as the writer, so it names nothing of pgknn's.
CREATE OR REPLACE FUNCTION knn._is_applying_rows() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF pg_catalog.current_query() IS NOT NULL THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM pg_catalog.pg_stat_progress_copy WHERE pid = pg_catalog.pg_backend_pid());
END $$;

-- The primary key's columns. Null if it has been dropped, even since the snapshot.
CREATE OR REPLACE FUNCTION knn._key_definition(relation regclass) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = relation AND contype = 'p' AND pg_get_indexdef(conindid) <> '');

-- A hash of what a write function's SQL is made from.
CREATE OR REPLACE FUNCTION knn._write_signature(description jsonb) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN jsonb_hash_extended(description - '{settings,options}'::text[], hashtext(description #>> '{settings,scaling}'));

-- The knn._writer_fit, with the id's sequence. Raises unless static SQL that was written for this signature and key is right, and
-- runs as the table's owner. It is volatile so as to get a new snapshot.
CREATE OR REPLACE FUNCTION knn._fit_for_static_sql(dataset_id uuid, signature bigint, key text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    ds knn._datasets;
BEGIN
    SELECT * INTO STRICT ds FROM knn._datasets WHERE uuid = dataset_id AND knn._write_signature(description) = signature
        AND knn._key_definition(relation) = key AND pg_get_userbyid(knn._owner_of(relation)) = current_user;
    RETURN knn._writer_fit(knn._current_fit(dataset_id))
        || jsonb_build_object('id_sequence', CASE WHEN ds.description -> 'generated_id' = 'true' THEN knn._id_sequence(ds)::oid END);
END $$;

-- The same, declared immutable so that Postgres calls it as it plans, before any code of the table's, and not for each write.
-- It plans again after any DDL on the table, and after knn._replan_writes.
CREATE OR REPLACE FUNCTION knn._planned_fit(dataset_id uuid, signature bigint, key text) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN knn._fit_for_static_sql(dataset_id, signature, key);
END $$;

-- Raises if a write function may not run as it does: ALTER TABLE ... OWNER leaves it with the former owner, who may have too few
-- rights or too many.
CREATE OR REPLACE FUNCTION knn._check_function_owner(written regclass) RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    owner regrole := knn._owner_of(written);
    is_safe boolean := pg_get_userbyid(owner) = current_user;
BEGIN
    IF NOT is_safe THEN
        is_safe := pg_has_role(owner, 'USAGE')
            AND (pg_has_role(owner, current_user, 'USAGE') OR knn._untrusted_code(written, current_user) IS NULL);
    END IF;
    IF NOT is_safe THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Table %s now belongs to %s, but its triggers still run as "%s".', written, owner, current_user),
            HINT = 'Grant its new owner CREATE on schema knn_data, and have it call knn.refit on the dataset once.';
    END IF;
END $$;

-- The catalog row of the dataset that owns a table which is being written. Raises if the write cannot be checked.
CREATE OR REPLACE FUNCTION knn._written_dataset(written regclass) RETURNS knn._datasets LANGUAGE plpgsql STABLE AS $$
DECLARE
    ds knn._datasets;
BEGIN
    PERFORM knn._check_function_owner(written);
    SELECT * INTO ds FROM knn._datasets WHERE relation = written AND owns_table;
    IF NOT FOUND THEN  -- the table is newer than the snapshot
        PERFORM knn._raise_replaced((knn._name_parts(written))[2]);
    END IF;
    PERFORM knn._check_table(ds.name, written, ds.stored_columns);
    RETURN ds;
END $$;

-- The same for an attached dataset, described by its table's present columns.
CREATE OR REPLACE FUNCTION knn._written_dataset(written regclass, dataset_id uuid) RETURNS knn._datasets LANGUAGE plpgsql STABLE AS $$
DECLARE
    ds knn._datasets;
BEGIN
    PERFORM knn._check_function_owner(written);
    SELECT * INTO STRICT ds FROM knn._datasets WHERE uuid = dataset_id AND relation = written;
    ds.description := knn._current_description(ds.description, written);
    PERFORM knn._check_columns(ds.description);
    RETURN ds;
END $$;

-- The advisory lock by which a change to an attached dataset's searched columns waits for writers. They only try it.
CREATE OR REPLACE FUNCTION knn._searched_columns_key(dataset_id uuid) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended('pgknn columns ' || dataset_id::text, 0);

-- Whether the searched columns are those of this knn._write_signature until this transaction ends. Only a new snapshot can tell.
CREATE OR REPLACE FUNCTION knn._holds_searched_columns(dataset_id uuid, signature bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed'
       OR NOT pg_try_advisory_xact_lock_shared(knn._searched_columns_key(dataset_id)) THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset_id AND knn._write_signature(description) = signature);
END $$;

CREATE OR REPLACE FUNCTION knn._id_sequence(ds knn._datasets) RETURNS regclass LANGUAGE sql STABLE
RETURN pg_get_serial_sequence(knn._qualified_name(ds.relation), knn._column_in_role(ds.description, 'id') ->> 'stored');

-- Moves an id sequence past `last_id`, and never back, whatever other writers are doing.
CREATE OR REPLACE FUNCTION knn._generate_ids_after(sequence regclass, last_id bigint) RETURNS void LANGUAGE plpgsql STRICT AS $$
DECLARE
    behind numeric;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('pgknn ids ' || sequence::oid, 0));
    behind := last_id::numeric - coalesce(pg_sequence_last_value(sequence), -1);
    IF behind > 1000 THEN  -- too far for writers that draw ids to overtake it between these two lines
        PERFORM setval(sequence, last_id);
    ELSE
        PERFORM nextval(sequence) FROM generate_series(1, behind);
    END IF;
    RAISE SQLSTATE 'KN001';  -- leaving the block this way frees the lock, and a sequence is not rolled back
EXCEPTION WHEN SQLSTATE 'KN001' THEN
    NULL;
END $$;

-- For a table of pgknn's own: refuses a bad value, keeps the id sequence ahead, and logs the write. Since it may have no worker, it
-- also stores a fit and queues an index that are due. Most small writes do not look, and meanwhile readers take the statistics.
CREATE OR REPLACE FUNCTION knn._finish_write(dataset_id uuid, dataset text, id_sequence regclass, operation text, write knn._write)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF write.bad_value IS NOT NULL OR write.last_id > coalesce(pg_sequence_last_value(id_sequence), -1) THEN
        IF write.bad_value IS NOT NULL THEN
            PERFORM knn._raise_bad_value(dataset, write.bad_value);
        ELSIF write.last_id > nextval(id_sequence) THEN  -- drawing the next id needs no lock, and often suffices
            PERFORM knn._generate_ids_after(id_sequence, write.last_id);
        END IF;
    END IF;
    IF knn._log_write(dataset_id, operation, write) OR write.rows > 10 OR write.varied THEN
        PERFORM knn._refit_if_outdated(dataset_id);
        PERFORM knn._queue_index_if_needed(dataset, by_write => true) WHERE knn._is_rebuild_due(dataset_id);
    END IF;
    RETURN true;
END $$;

-- The same from the catalog's row. The functions that release 0.1 made call this, knn._written_dataset and knn._write_query.
CREATE OR REPLACE FUNCTION knn._after_write(ds knn._datasets, operation text, write knn._write) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Fails under a snapshot from before a feature was added, whose values have not been checked.
    PERFORM FROM knn._datasets WHERE uuid = ds.uuid AND current_setting('transaction_isolation') <> 'read committed' FOR KEY SHARE;
    PERFORM knn._finish_write(ds.uuid, ds.name, CASE WHEN write.last_id IS NOT NULL THEN knn._id_sequence(ds) END, operation, write);
END $$;

-- The body of a dataset's write function. Its blocks that catch errors only read, so they take no transaction id. For an attached
-- table it declares nothing of pgknn's, and so runs whatever is left of the schema and its grants.
CREATE OR REPLACE FUNCTION knn._write_function_body(ds knn._datasets) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    signature bigint := knn._write_signature(ds.description);
    fields text := (SELECT string_agg('_knn_write.' || field, ', ') FROM unnest(knn._attribute_names('knn._write'::regclass)) field);
    static text := format($$SELECT summary.*, (_knn_fit ->> 'id_sequence')::oid AS id_sequence
                FROM knn._planned_fit(%L, %L, %L) _knn_fit, LATERAL$$, ds.uuid, signature, knn._key_definition(ds.relation));
BEGIN
    ds.description := knn._current_description(ds.description, ds.relation);
    -- A plan for a large UPDATE would be slow for the small ones that follow.
    RETURN format($$
#variable_conflict use_column
DECLARE
    _knn_write record;
    _knn_is_done boolean;
    _knn_may_log boolean;
BEGIN
    BEGIN
        IF TG_OP = 'INSERT' AND TG_LEVEL = 'STATEMENT' THEN
            %1$s (%2$s) summary INTO STRICT _knn_write;
            _knn_is_done := _knn_write.rows = 1;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        NULL;
    END;
    IF _knn_is_done IS NOT TRUE AND TG_LEVEL = 'STATEMENT' THEN
        <<static>> BEGIN
            CASE TG_OP WHEN 'INSERT' THEN
                %1$s (%3$s) summary INTO _knn_write;
            WHEN 'UPDATE' THEN
                EXIT static WHEN EXISTS (SELECT FROM new_rows OFFSET 1000);
                %1$s (%4$s) summary INTO _knn_write;
            WHEN 'DELETE' THEN
                %1$s (%5$s) summary INTO _knn_write;
            ELSE
                EXIT static;
            END CASE;
            _knn_is_done := true;
        EXCEPTION WHEN OTHERS THEN
            NULL;
        END;
    END IF;$$, static, knn._one_row_summary_sql(ds),
        knn._write_summary_sql(ds, 'INSERT'), knn._write_summary_sql(ds, 'UPDATE'), knn._write_summary_sql(ds, 'DELETE'))
    || CASE WHEN ds.owns_table THEN format($$
    IF _knn_is_done THEN
        _knn_is_done := knn._finish_write(%L, %L, _knn_write.id_sequence, TG_OP, ROW(%s));
    ELSE
        DECLARE
            ds knn._datasets := knn._written_dataset(TG_RELID);
            write knn._write;
        BEGIN
            EXECUTE knn._write_query(ds, TG_OP, TG_LEVEL) INTO write USING NEW, OLD;
            PERFORM knn._after_write(ds, TG_OP, write);
        END;
    END IF;$$, ds.uuid, ds.name, fields) ELSE format($$
    IF _knn_is_done IS NOT TRUE THEN
        BEGIN
            _knn_may_log := knn._has_log_rights(to_regrole(quote_ident(current_user)));
            EXECUTE knn._write_query(knn._written_dataset(TG_RELID, %1$L), TG_OP, TG_LEVEL) INTO _knn_write USING NEW, OLD;
        EXCEPTION WHEN OTHERS THEN
            IF _knn_may_log THEN
                EXECUTE knn._reload_write_query(TG_OP, TG_LEVEL) INTO _knn_write;
            END IF;
        END;
        IF _knn_may_log IS NOT TRUE THEN
            RETURN NULL;
        END IF;
    END IF;
    IF NOT _knn_write.is_searched THEN
        _knn_write.is_searched := NOT knn._holds_searched_columns(%1$L, %2$L);
    END IF;
    _knn_is_done := knn._log_write(%1$L, TG_OP, ROW(%3$s));$$, ds.uuid, signature, fields) END || $$
    RETURN NULL;
END $$;
END $body$;
