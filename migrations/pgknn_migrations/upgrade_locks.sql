-- Before an upgrade changes anything, it locks all that it may change: pgknn's views, and for a revision also pgknn's
-- tables and those of the datasets. A write then waits before it begins, and none runs partly on each schema.
--
-- Others take the same locks in orders of their own. So an attempt that is kept waiting lets go of everything, and the
-- next asks first for what was busy. No attempt lasts long enough for Postgres to end anyone else as a deadlock.
DO $$
DECLARE
    deadline timestamptz := clock_timestamp() + interval '@seconds@ s';
    longest interval := least(current_setting('deadlock_timeout')::interval / 2, '500 ms');
    give_up timestamptz;
    tries int := 1;
    locks text[];
    next_lock text;
BEGIN
    locks := ARRAY(
        -- LOCK on a view would take the system catalogs under it too. Naming its present owner changes nothing.
        SELECT format(CASE relkind WHEN 'v' THEN 'ALTER VIEW %s OWNER TO %s' ELSE 'LOCK TABLE %s' END, oid::regclass, relowner::regrole)
        FROM pg_class
        WHERE pg_has_role(relowner, 'USAGE')
          AND CASE WHEN relnamespace = 'knn'::regnamespace THEN relkind = 'v' OR relkind = 'r' AND @is_revision@
                   ELSE @is_revision@ AND oid IN (SELECT relation FROM knn._datasets) END
        ORDER BY relnamespace = 'knn'::regnamespace, relkind DESC, oid);
    LOOP
        give_up := clock_timestamp() + least(tries * interval '50 ms', longest);
        BEGIN
            FOREACH next_lock IN ARRAY locks LOOP
                PERFORM set_config('lock_timeout', greatest(1, ceil(1000 * extract(epoch FROM give_up - clock_timestamp())))::text, true);
                EXECUTE next_lock;
            END LOOP;
            RETURN;
        EXCEPTION
            WHEN undefined_table THEN
                locks := array_remove(locks, next_lock);
            WHEN lock_not_available OR deadlock_detected THEN
                IF clock_timestamp() > deadline THEN
                    RAISE;
                END IF;
                locks := next_lock || array_remove(locks, next_lock);
        END;
        PERFORM pg_sleep_for(least(tries * interval '50 ms', longest));
        tries := tries + 1;
    END LOOP;
END $$;
SET LOCAL lock_timeout = '300ms';
