-- Which calibration a call uses, and storing one from SQL.

-- How many rows a session calibrates on by itself: as many as take a few seconds to search for.
CREATE OR REPLACE FUNCTION knn._session_calibration_rows(space knn._space, most int) RETURNS int LANGUAGE sql STABLE
RETURN least(greatest(@scanned_for_calibration@ / (CASE WHEN space.partition_column IS NULL THEN space.rows ELSE least(space.rows, 1000) END
                             * (1 + cardinality(space.factors) / 200.0) + 1), @least_own_rows@), most);

-- The same for a partial query. A statement may meet many patterns of gaps, so after a few it takes the fewest rows for each.
CREATE OR REPLACE FUNCTION knn._partial_calibration_rows(space knn._space) RETURNS int LANGUAGE plpgsql STABLE AS $$
DECLARE
    rows int := knn._session_calibration_rows(space, @partial_calibration_rows@);
    statement text := extract(epoch FROM statement_timestamp());
    noted text := current_setting('pgknn.patterns', true);
    earlier int := CASE WHEN noted ~ '^[0-9.]+ [0-9]{1,9}$' AND split_part(noted, ' ', 1) = statement THEN split_part(noted, ' ', 2)::int ELSE 0 END;
BEGIN
    noted := set_config('pgknn.patterns', concat(statement, ' ', earlier + 1), true);
    RETURN CASE WHEN earlier * least(rows, space.rows) < 4 * rows THEN rows ELSE @least_own_rows@ END;
END $$;

-- The calibration for a plan. Without a stored one it measures its own, and writes nothing, so that it cannot fail or hold up
-- the caller's transaction. That is kept in one of 64 settings: for the session, or where policies may hide other rows
-- next time, for the statement. A caller could forge those, so under SECURITY DEFINER they are not used.
CREATE OR REPLACE FUNCTION knn._calibration_for(plan knn._search_plan) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    options knn._search_options := plan.options;
    document jsonb := CASE WHEN NOT options.has_filter THEN knn._stored_calibration(plan.description, options.k) END;
    is_restricted boolean;
    changes bigint;
    key bigint;
    slot text;
    kept jsonb;
BEGIN
    IF document IS NOT NULL THEN
        RETURN document;
    END IF;
    is_restricted := row_security_active((plan.space).relation);
    changes := coalesce(knn._changes_so_far((plan.description ->> 'uuid')::uuid), 0);
    key := hashtextextended(concat_ws(' ', plan.description ->> 'uuid', current_user, CASE WHEN is_restricted THEN statement_timestamp() END,
                                      options.predicate), knn._calibration_key(plan.description, options.k));
    slot := CASE WHEN current_user = knn._session_role() THEN 'pgknn.calibration_' || (key & 63) END;
    kept := nullif(current_setting(slot, true), '');
    IF kept -> 'key' = to_jsonb(key) AND changes >= (kept ->> 'changes')::bigint
       AND NOT knn._is_expired_after(changes - (kept ->> 'changes')::bigint, (kept ->> 'rows')::bigint) THEN
        RETURN kept -> 'document';
    END IF;
    document := knn._measure_calibration(plan, CASE WHEN knn._pattern(plan.description) IS NULL THEN knn._session_calibration_rows(plan.space, 500)
                                                    ELSE knn._partial_calibration_rows(plan.space) END);
    IF slot IS NOT NULL THEN
        PERFORM set_config(slot, jsonb_build_object(
            'key', key, 'changes', changes, 'document', document,
            'rows', greatest((document ->> 'rows')::bigint, CASE WHEN NOT options.has_filter THEN (plan.space).rows END))::text, is_restricted);
    END IF;
    RETURN document;
END $$;

CREATE OR REPLACE FUNCTION knn.calibrate(dataset text, rows int DEFAULT @calibration_rows@) RETURNS int
LANGUAGE plpgsql SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    ds knn._datasets := knn._require_owner(dataset);
    description jsonb := knn._describe(dataset, hold => true);
    measured knn._calibrations;
BEGIN
    IF row_security_active(ds.relation) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Row-level security hides rows of dataset "%s" from role "%s", so it cannot calibrate it.', dataset, current_user),
            HINT = 'Run this as an owner that has BYPASSRLS.';
    ELSIF (rows BETWEEN 100 AND 100000) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('rows is %s.', coalesce(rows::text, 'null')), HINT = 'Calibrate on 100 to 100,000 rows.';
    END IF;
    measured := ROW(ds.uuid, knn._calibration_key(description), knn._changes_so_far(ds.uuid), (description #>> '{fit,rows}')::bigint,
                    knn._measure_calibration(knn._plan_call(dataset, NULL, NULL, false, NULL, voting => NULL), rows));
    measured.rows := greatest(measured.rows, (measured.document ->> 'rows')::bigint);
    PERFORM knn._store_calibration(measured);
    RETURN measured.document ->> 'rows';
END $$;
COMMENT ON FUNCTION knn.calibrate IS
'Measures and stores the calibration that knn.predict_details uses, and returns how many rows it held out. A worker or a Python client does this by itself.';
