import java.net.InetSocketAddress;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.TSetIpAddressProcessor;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/** The Hive metastore that Spark ships, on Derby. Its own main would not bind to loopback. Arguments: port, folder. */
public class Metastore {
  public static void main(String[] arguments) throws Exception {
    System.setProperty("hive.metastore.warehouse.dir", arguments[1]);
    System.setProperty("hive.metastore.schema.verification", "false");
    System.setProperty("datanucleus.schema.autoCreateAll", "true");
    System.setProperty("datanucleus.connectionPoolingType", "HikariCP");
    var settings = new HiveConf();
    var handler = HiveMetaStore.newRetryingHMSHandler(new HiveMetaStore.HMSHandler("test", settings, false), settings);
    TxnDbUtil.prepDb(settings);
    var socket = new TServerSocket(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
    new TThreadPoolServer(new TThreadPoolServer.Args(socket).processor(new TSetIpAddressProcessor<>(handler))).serve();
  }
}
